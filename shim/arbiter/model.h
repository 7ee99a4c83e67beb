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
};

/* This process's model, and the start of its command line. Both are worked out at the first call.
 */
const struct model *model_own(void);
const char *model_own_command(void);

/* What model_own() would say if it were first called now, with those settings. */
struct model model_peek(const struct settings *chosen);

/* The key of the processes whose command line names this file or folder and no other model. Zero if
 * it is no model. */
struct digest model_key_of_path(const char *path);
