/* Names the model that a process serves. The name decides who waits for whom and how bytes are
 * accounted, never what is shared. */
#pragma once

#include "shim/base/digest.h"
#include "shim/settings.h"

struct model {
    struct digest key;
    char label[LABEL_CAPACITY];
    uint64_t file_bytes; /* of the files that identify it */
    /* If only its mappings can name it: the key that it would have without them, and the key of the
     * mapped files, or zero. */
    struct digest program, files;
    char command[512]; /* the start of this process's command line */
};

/* This process's model, which is worked out at the first call. */
const struct model *model_own(void);
const char *model_own_command(void);

/* What model_own() would say if it were first called now, with those settings. */
struct model model_peek(const struct settings *chosen);

/* The key of the processes whose command line names this file or folder and no other model. Zero if
 * it is no model. */
struct digest model_key_of_path(const char *path);

/* If the path is an Ollama blob that manifests refer to, writes as many of their names as fit, in
 * the form of `ollama list`: "chat:latest, llama3:8b". Otherwise it leaves the label alone.
 *
 * The blob's own name goes into the label's last bytes, behind its NUL, where nothing shows it and
 * any keeper passes it on. So a label is copied whole. */
void ollama_label(const char *path, char label[LABEL_CAPACITY]);

/* Whether such a label has this name, whose tag may be left out if it is "latest", or is that
 * of this blob. */
bool ollama_label_has(const char label[LABEL_CAPACITY], const char *name);
