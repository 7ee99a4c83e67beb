/* The server that this process is part of. A launcher starts the ranks of one as its own children,
 * and lets each see the GPUs of all. Thread-safe once server_note_gpus() has returned.
 *
 * Of the servers in a failover group, one is active and the others are parked. An active process
 * holds two kinds of lock. One is exclusive, on each GPU that it uses. The other reserves every GPU
 * that it can see for its server, since its sibling ranks may come to any of them, and two servers
 * that won one GPU each would never serve. */
#pragma once

#include "shim/client/election.h"

#define MOST_VISIBLE_GPUS 64

struct visible_gpus {
    struct gpu_id ids[MOST_VISIBLE_GPUS];
    size_t count;
};

/* Once, before all but the questions about siblings. */
void server_note_gpus(const struct visible_gpus *gpus);

/* The same in siblings that see the same GPUs, and either have one model or a parent with the
 * preload. A shell starts servers that have nothing to do with each other. */
uint64_t server_name(void);

/* Whether that process and this one are children of one Ollama daemon. */
bool sibling_under_ollama(int pid);

/* Whether another child of this process's parent has that model, in the pool at `path`. A pid from
 * another namespace may be mistaken for one. */
bool sibling_has_model(const char *path, struct digest model);

/* How many threads are parked. */
extern _Atomic int failover_parked;

/* Tries to become the group's active process on that GPU. True if it is, or if it has no group. */
bool failover_claim(struct gpu_id gpu);

/* Parks until it is, or until the pool has more than `known` allocations of this size. */
void failover_stand_by(const struct election *election, uint64_t size, uint64_t known);

/* Takes its locks again if the lock file was replaced. */
void failover_renew(void);
