/* What the entry points of libcudart have in common. They are compiled against CUDA 13's
 * headers, which check their signatures; the few places where 12's ABI differs say so. */
#pragma once

#define CUDA_ENABLE_DEPRECATED
#include <cuda_runtime_api.h>

#include "tests/sim/runtime/common/context.h"
#include "tests/sim/runtime/common/driver.h"

/* Ends a call: keeps an error for cudaGetLastError. Both APIs number their errors alike. */
cudaError_t api_finish(CUresult status);

#define API_AFTER(preparation, expression)                                                         \
    __extension__({                                                                                \
        CUresult prepared = (preparation);                                                         \
        api_finish(prepared == CUDA_SUCCESS ? (expression) : prepared);                            \
    })

/* The result of a call that needs the driver started, and of one that also needs a context. */
#define WITH_DRIVER(expression) API_AFTER(driver_start(), expression)
#define WITH_CONTEXT(expression) API_AFTER(context_enter(), expression)

#define STREAM_FORM(name, forms, parameters, expression)                                           \
    cudaError_t name parameters;                                                                   \
    cudaError_t name parameters {                                                                  \
        const struct driver *table = &(forms);                                                     \
        return WITH_CONTEXT(expression);                                                           \
    }

/* Defines a call and its per-thread form. The expression reaches the driver through `table`. */
#define STREAM_CALL(name, suffix, parameters, expression)                                          \
    STREAM_FORM(name, driver_legacy, parameters, expression)                                       \
    STREAM_FORM(name##suffix, driver_per_thread, parameters, expression)
