/* What every call of cuBLAS and cuBLASLt comes down to:
 *
 *     D = activation(alpha A B + beta C + bias)
 *
 * for `count` sets of matrices, where A is m by k and B is k by n. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

#include "tests/sim/runtime/cublas/element.h"
#include "tests/sim/runtime/cublas/status.h"

enum operation {
    OPERATION_NONE,
    OPERATION_TRANSPOSE,
    OPERATION_CONJUGATE_TRANSPOSE
};
enum pointer_mode {
    POINTER_MODE_HOST,
    POINTER_MODE_DEVICE
};
enum activation {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_GELU
};

struct matrix {
    const void *address;
    int64_t row_step, column_step, batch_step; /* in elements */
    cudaDataType type;
    bool is_array; /* the address is that of one pointer for each set, on the device */
};

struct scalar {
    const void *address; /* on the device. If NULL, the value holds. */
    double value;
};

struct product {
    int64_t m, n, k, count;
    struct matrix a, b, c, d, bias; /* the bias may have no address */
    struct scalar alpha, beta;
    cudaDataType scale_type; /* of alpha and beta. Sums are f64 if it is, and else f32. */
    enum activation activation;
};

/* Where and how a product runs. */
struct call {
    const char *name;
    CUstream stream;
    void *workspace;
    size_t workspace_size;
    enum pointer_mode pointer_mode;
    const void *alpha, *beta;
};

struct matrix matrix_transposed(struct matrix matrix);

/* The scale type for a cublasComputeType_t, or for a data type, which older callers pass instead.
 * One that is not implemented gives a type that product_submit refuses. */
cudaDataType scale_type_for(int compute_type);

/* Checks the product, takes its scalars from the call, and launches its kernels. */
enum blas_status product_submit(struct product product, const struct call *call);
