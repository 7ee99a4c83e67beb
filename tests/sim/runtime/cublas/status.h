/* The cuBLAS headers are not needed: enums pass as ints. */
#pragma once

#include "tests/sim/runtime/common/report.h"

enum blas_status {
    BLAS_SUCCESS = 0,
    BLAS_NOT_INITIALIZED = 1,
    BLAS_ALLOC_FAILED = 3,
    BLAS_INVALID_VALUE = 7,
    BLAS_EXECUTION_FAILED = 13,
    BLAS_NOT_SUPPORTED = 15,
};

/* Both say why, and give the status. */
#define INVALID(...) (report(__VA_ARGS__), BLAS_INVALID_VALUE)
#define UNSUPPORTED(format, ...)                                                                   \
    (report(format " is not implemented", __VA_ARGS__), BLAS_NOT_SUPPORTED)

/* Declares and opens the definition of an entry point. */
#define BLAS_CALL(name, ...)                                                                       \
    enum blas_status name(__VA_ARGS__);                                                            \
    enum blas_status name(__VA_ARGS__)
