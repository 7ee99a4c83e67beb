#include "tests/sim/runtime/cublas/product.h"

#include "tests/sim/runtime/cublas/kernels.h"

enum {
    COMPUTE_16F = 64,
    COMPUTE_16F_PEDANTIC = 65,
    COMPUTE_32F = 68,
    COMPUTE_32F_PEDANTIC = 69,
    COMPUTE_64F = 70,
    COMPUTE_64F_PEDANTIC = 71,
    COMPUTE_32F_FAST_16F = 74,
    COMPUTE_32F_FAST_16BF = 75,
    COMPUTE_32F_FAST_TF32 = 77
};

struct matrix matrix_transposed(struct matrix matrix) {
    int64_t row_step = matrix.row_step;
    matrix.row_step = matrix.column_step;
    matrix.column_step = row_step;
    return matrix;
}

cudaDataType scale_type_for(int compute_type) {
    switch (compute_type) {
    case COMPUTE_16F:
    case COMPUTE_16F_PEDANTIC:
        return CUDA_R_16F;
    case COMPUTE_32F:
    case COMPUTE_32F_PEDANTIC:
    case COMPUTE_32F_FAST_16F:
    case COMPUTE_32F_FAST_16BF:
    case COMPUTE_32F_FAST_TF32:
        return CUDA_R_32F;
    case COMPUTE_64F:
    case COMPUTE_64F_PEDANTIC:
        return CUDA_R_64F;
    default:
        return (cudaDataType)compute_type;
    }
}

/* The combinations of real floating types that cuBLAS documents. */
static bool types_are_supported(const struct product *product) {
    cudaDataType in = product->a.type, out = product->d.type, scale = product->scale_type;
    if (product->b.type != in || product->c.type != out ||
        (product->bias.address && !element_size(product->bias.type)))
        return false;
    if (scale == CUDA_R_32F)
        return element_size(in) && in != CUDA_R_64F && (out == in || out == CUDA_R_32F);
    return (scale == CUDA_R_16F || scale == CUDA_R_64F) && in == scale && out == scale;
}

static struct scalar scalar_take(const void *pointer, cudaDataType type, enum pointer_mode mode) {
    if (mode == POINTER_MODE_DEVICE)
        return (struct scalar){.address = pointer};
    return (struct scalar){.value = element_load(pointer, type)};
}

enum blas_status product_submit(struct product product, const struct call *call) {
    if (product.m < 0 || product.n < 0 || product.k < 0 || product.count < 0)
        return INVALID("%s was given a negative size", call->name);
    if (!call->alpha || !call->beta)
        return INVALID("%s was given no alpha or no beta", call->name);
    if (call->pointer_mode > POINTER_MODE_DEVICE)
        return UNSUPPORTED("%s with pointer mode %d", call->name, call->pointer_mode);
    if (!types_are_supported(&product))
        return UNSUPPORTED("%s with the types A %d, B %d, C %d, D %d, bias %d and scale %d",
                           call->name, product.a.type, product.b.type, product.c.type,
                           product.d.type, product.bias.type, product.scale_type);
    if (!product.m || !product.n || !product.count)
        return BLAS_SUCCESS;
    product.alpha = scalar_take(call->alpha, product.scale_type, call->pointer_mode);
    product.beta = scalar_take(call->beta, product.scale_type, call->pointer_mode);
    CUresult status = kernels_launch(&product, call);
    if (status == CUDA_SUCCESS)
        return BLAS_SUCCESS;
    report("%s failed to launch, with driver error %d", call->name, (int)status);
    return BLAS_EXECUTION_FAILED;
}
