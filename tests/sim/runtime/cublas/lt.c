/* libcublasLt.so.12, as far as PyTorch uses it: a product with a bias. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/runtime/cublas/inert.h"

enum {
    LT_VERSION = 120902,
    ATTRIBUTE_BIAS_POINTER = 8
};

/* Stands for all three kinds of descriptor. Only a product's bias matters to the launch. */
struct descriptor {
    const void *bias;
};

struct heuristic {
    uint64_t algorithm[8];
    size_t workspace_size;
    int status;
    float waves;
    int reserved[4];
};

static enum blas_status descriptor_create(struct descriptor **descriptor) {
    if (!descriptor)
        return BLAS_INVALID_VALUE;
    *descriptor = calloc(1, sizeof **descriptor);
    return *descriptor ? BLAS_SUCCESS : BLAS_ALLOC_FAILED;
}

#define DESCRIPTOR(kind, ...)                                                                      \
    BLAS_CALL(cublasLt##kind##Create, __VA_ARGS__) {                                               \
        return descriptor_create(descriptor);                                                      \
    }                                                                                              \
    BLAS_CALL(cublasLt##kind##Destroy, struct descriptor *descriptor) {                            \
        free(descriptor);                                                                          \
        return BLAS_SUCCESS;                                                                       \
    }

DESCRIPTOR(MatmulDesc, struct descriptor **descriptor, int compute_type, int scale_type)
DESCRIPTOR(MatmulPreference, struct descriptor **descriptor)
DESCRIPTOR(MatrixLayout, struct descriptor **descriptor, int type, uint64_t rows, uint64_t columns,
           int64_t leading)

#define ATTRIBUTE struct descriptor *descriptor, int attribute, const void *value, size_t size

BLAS_CALL(cublasLtMatmulDescSetAttribute, ATTRIBUTE) {
    if (!descriptor || !value)
        return BLAS_INVALID_VALUE;
    if (attribute != ATTRIBUTE_BIAS_POINTER)
        return BLAS_SUCCESS;
    if (size != sizeof descriptor->bias)
        return BLAS_INVALID_VALUE;
    memcpy(&descriptor->bias, value, size);
    return BLAS_SUCCESS;
}

BLAS_CALL(cublasLtMatmulPreferenceSetAttribute, ATTRIBUTE) {
    return descriptor && value ? BLAS_SUCCESS : BLAS_INVALID_VALUE;
}

BLAS_CALL(cublasLtMatrixLayoutSetAttribute, ATTRIBUTE) {
    return descriptor && value ? BLAS_SUCCESS : BLAS_INVALID_VALUE;
}

BLAS_CALL(cublasLtMatmulAlgoGetHeuristic, void *handle, struct descriptor *product, void *a_layout,
          void *b_layout, void *c_layout, void *d_layout, void *preference, int wanted,
          struct heuristic *results, int *count) {
    if (wanted < 1 || !results || !count)
        return BLAS_INVALID_VALUE;
    results[0] = (struct heuristic){.status = BLAS_SUCCESS, .waves = 1};
    *count = 1;
    return BLAS_SUCCESS;
}

BLAS_CALL(cublasLtMatmul, void *handle, struct descriptor *product, const void *alpha,
          const void *a, void *a_layout, const void *b, void *b_layout, const void *beta,
          const void *c, void *c_layout, void *d, void *d_layout, const void *algorithm,
          void *workspace, size_t workspace_size, CUstream stream) {
    static struct function kernel = INERT_KERNEL("inert_cublasLtMatmul");
    if (!product)
        return BLAS_INVALID_VALUE;
    return inert_launch(&kernel, stream, (struct operands){a, b, c, d, product->bias});
}

size_t cublasLtGetVersion(void);
size_t cublasLtGetVersion(void) {
    return LT_VERSION;
}
