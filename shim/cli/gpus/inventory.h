/* The GPUs that are visible to this process. */
#ifndef WEIGHTPOOL_CLI_GPUS_INVENTORY_H
#define WEIGHTPOOL_CLI_GPUS_INVENTORY_H

#include "shim/cli/gpus/gpu.h"

struct inventory {
    const char *source; /* "nvml", "driver", or NULL if neither answered */
    bool timed_out;
    size_t problem_count;
    struct failure problems[2];
    size_t count;
    struct gpu gpus[MAX_GPUS]; /* by ordinal */
};

/* Takes 5 s at most. The caller frees the result. */
struct inventory *inventory_take(void);

#endif
