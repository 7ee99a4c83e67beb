/* The way to the driver. Like NVIDIA's runtime, the stand-ins open libcuda.so.1 on first use and
 * take every entry point from cuGetProcAddress, so whatever hooks that route sees all they do. */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

struct driver {
#define ENTRY(name, version) PFN_##name##_v##version name;
#include "tests/sim/runtime/common/entries.def"
#undef ENTRY
    PFN_cuStreamGetCaptureInfo_v12030 capture_info_with_edges;
};

/* The same calls, by what the NULL stream means. Filled by driver_load. */
extern struct driver driver_legacy, driver_per_thread;
extern PFN_cuGetProcAddress_v12000 driver_look_up;

/* Both run once and then repeat their result. driver_start loads, and calls cuInit. */
CUresult driver_load(void);
CUresult driver_start(void);

/* Reports that the driver lacks the call, and returns the status for that. */
CUresult driver_lacks(const char *name);

#define DRIVER_IN(table, name, ...)                                                                \
    ((table)->name ? (table)->name(__VA_ARGS__) : driver_lacks(#name))
#define DRIVER(name, ...) DRIVER_IN(&driver_legacy, name, __VA_ARGS__)

/* Returns from the calling function if the status is an error. */
#define TRY(expression)                                                                            \
    do {                                                                                           \
        CUresult tried = (expression);                                                             \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)
