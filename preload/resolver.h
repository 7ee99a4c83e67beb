/* The third door: cuGetProcAddress, through which the CUDA runtime gets every function. */
#pragma once

#include <cuda.h>

/* One of the driver's two forms. */
struct resolver {
    CUresult (*v1)(const char *, void **, int, cuuint64_t);
    CUresult (*v2)(const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *);
};

/* The driver has answered in *function. Replaces that by the hook of the same variant, if any. */
void resolver_substitute(struct resolver resolver, const char *name, void **function, int version,
                         cuuint64_t flags);
