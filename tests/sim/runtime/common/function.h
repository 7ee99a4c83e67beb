/* A kernel that does nothing, under a given name and parameter layout. */
#ifndef STANDIN_FUNCTION_H
#define STANDIN_FUNCTION_H

#include <cuda.h>

#include "tests/sim/runtime/common/layout.h"

struct function {
    const char *name;
    /* Called at the first use in each context. Reports its own failures. */
    CUresult (*describe)(const struct function *function, struct layout *layout);
    _Atomic(struct instance *) instances; /* starts NULL; never freed */
};

/* The driver's handle for the function in the current context, loaded on first use. */
CUresult function_resolve(struct function *function, CUfunction *handle);

#endif
