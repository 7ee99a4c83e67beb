/* What the inert cuBLAS and cuBLASLt share. They compute nothing, but each product launches a
 * kernel that carries its matrices' addresses, so the driver sees which memory it would touch.
 * The cuBLAS headers are not needed: enums pass as ints. */
#ifndef STANDIN_INERT_H
#define STANDIN_INERT_H

#include "tests/sim/runtime/common/function.h"

enum blas_status {
    BLAS_SUCCESS = 0,
    BLAS_NOT_INITIALIZED = 1,
    BLAS_ALLOC_FAILED = 3,
    BLAS_INVALID_VALUE = 7,
    BLAS_EXECUTION_FAILED = 13,
    BLAS_NOT_SUPPORTED = 15,
};

/* A kernel's parameters, in this order. Those that a call does not have are NULL. */
struct operands {
    const void *a, *b, *c, *d, *bias;
};

#define INERT_KERNEL(kernel_name)                                                                  \
    { .name = (kernel_name), .describe = inert_describe }

CUresult inert_describe(const struct function *function, FILE *out);
enum blas_status inert_launch(struct function *kernel, CUstream stream, struct operands operands);

/* Declares and opens the definition of an entry point. */
#define BLAS_CALL(name, ...)                                                                       \
    enum blas_status name(__VA_ARGS__);                                                            \
    enum blas_status name(__VA_ARGS__)

#endif
