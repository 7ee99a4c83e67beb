/* The GPUs that are visible to this process. */
#pragma once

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
