/* The server that this process is part of. A launcher starts the ranks of one as its own children,
 * and lets each see the GPUs of all. Thread-safe once server_note_gpus() has returned. */
#pragma once

#include "shim/arbiter/protocol.h"

#define MOST_VISIBLE_GPUS 64

struct visible_gpus {
    struct gpu_id ids[MOST_VISIBLE_GPUS];
    size_t count;
};

/* Once, before the rest. */
void server_note_gpus(const struct visible_gpus *gpus);
const struct visible_gpus *server_gpus(void);

/* Numbers that stand for processes, and are unique across pid namespaces. */
struct lineage {
    uint64_t self, parent, grandparent;
};

const struct lineage *server_lineage(void);

/* The same in siblings that see the same GPUs, and either have one model or a parent with the
 * preload. A shell starts servers that have nothing to do with each other. */
uint64_t server_name(void);

/* Whether that process and this one are children of one Ollama daemon. */
bool sibling_under_ollama(int pid);

/* Whether another child of this process's parent has that model, in the pool at `path`. A pid from
 * another namespace may be mistaken for one. */
bool sibling_has_model(const char *path, struct digest model);
