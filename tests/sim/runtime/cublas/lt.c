/* libcublasLt: products with a bias and an activation. */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/runtime/common/release.h"
#include "tests/sim/runtime/cublas/product.h"

enum {
    ORDER_ROWS = 1,
    EPILOGUE_DEFAULT = 1,
    EPILOGUE_RELU = 2,
    EPILOGUE_BIAS = 4,
    EPILOGUE_GELU = 32,
    TYPE_OF_D = -1
};

struct matmul {
    int32_t compute_type, scale_type, pointer_mode, transpose_a, transpose_b, bias_type;
    uint32_t epilogue;
    const void *bias;
    int64_t bias_stride;
    int32_t multiprocessors; /* only a hint */
};

struct layout {
    int32_t type, order, count;
    int64_t rows, columns, leading, stride;
};

struct preference {
    uint64_t workspace_size;
    uint32_t hint;
};

struct heuristic {
    uint64_t algorithm[8];
    size_t workspace_size;
    int status;
    float waves;
    int reserved[4];
};

static enum blas_status copy_create(void **out, const void *initial, size_t size) {
    if (!out)
        return BLAS_INVALID_VALUE;
    *out = malloc(size);
    if (!*out)
        return BLAS_ALLOC_FAILED;
    memcpy(*out, initial, size);
    return BLAS_SUCCESS;
}

/* A handle holds nothing, so one of libcublas serves too, as documented. */
BLAS_CALL(cublasLtCreate, void **handle) {
    return copy_create(handle, "", 1);
}

BLAS_CALL(cublasLtMatmulDescCreate, void **matmul, int compute_type, int scale_type) {
    struct matmul initial = {compute_type, scale_type, .bias_type = TYPE_OF_D,
                             .epilogue = EPILOGUE_DEFAULT};
    return copy_create(matmul, &initial, sizeof initial);
}

BLAS_CALL(cublasLtMatrixLayoutCreate, void **layout, int type, int64_t rows, int64_t columns,
          int64_t leading) {
    struct layout initial = {type, .count = 1, rows, columns, leading};
    return copy_create(layout, &initial, sizeof initial);
}

BLAS_CALL(cublasLtMatmulPreferenceCreate, void **preference) {
    return copy_create(preference, &(struct preference){0}, sizeof(struct preference));
}

#define DESTROY(name)                                                                              \
    BLAS_CALL(name, void *object) {                                                                \
        free(object);                                                                              \
        return BLAS_SUCCESS;                                                                       \
    }
DESTROY(cublasLtDestroy)
DESTROY(cublasLtMatmulDescDestroy)
DESTROY(cublasLtMatrixLayoutDestroy)
DESTROY(cublasLtMatmulPreferenceDestroy)

/* Where an attribute is kept. Each table's index is the attribute's number. */
struct member {
    size_t offset, size;
};
#define MEMBER(type, name)                                                                         \
    { offsetof(struct type, name), sizeof((struct type){0}.name) }

static const struct member matmul_members[] = {
    [0] = MEMBER(matmul, compute_type),
    [1] = MEMBER(matmul, scale_type),
    [2] = MEMBER(matmul, pointer_mode),
    [3] = MEMBER(matmul, transpose_a),
    [4] = MEMBER(matmul, transpose_b),
    [7] = MEMBER(matmul, epilogue),
    [8] = MEMBER(matmul, bias),
    [10] = MEMBER(matmul, bias_stride),
    [15] = MEMBER(matmul, multiprocessors),
    [26] = MEMBER(matmul, bias_type),
};
static const struct member layout_members[] = {
    MEMBER(layout, type),    MEMBER(layout, order), MEMBER(layout, rows),   MEMBER(layout, columns),
    MEMBER(layout, leading), MEMBER(layout, count), MEMBER(layout, stride),
};
/* The hints are the reduction schemes and the four matrices' alignments. */
static const struct member preference_members[] = {
    [1] = MEMBER(preference, workspace_size), [3] = MEMBER(preference, hint),
    [5] = MEMBER(preference, hint),           [6] = MEMBER(preference, hint),
    [7] = MEMBER(preference, hint),           [8] = MEMBER(preference, hint),
};

#define SET_ATTRIBUTE(name, members)                                                               \
    BLAS_CALL(name, char *object, unsigned attribute, const void *value, size_t size) {            \
        if (attribute >= sizeof(members) / sizeof *(members) || !(members)[attribute].size)        \
            return UNSUPPORTED("%s with attribute %u", #name, attribute);                          \
        if (!object || !value || size != (members)[attribute].size)                                \
            return INVALID("%s was given a bad value for attribute %u", #name, attribute);         \
        memcpy(object + (members)[attribute].offset, value, size);                                 \
        return BLAS_SUCCESS;                                                                       \
    }
SET_ATTRIBUTE(cublasLtMatmulDescSetAttribute, matmul_members)
SET_ATTRIBUTE(cublasLtMatrixLayoutSetAttribute, layout_members)
SET_ATTRIBUTE(cublasLtMatmulPreferenceSetAttribute, preference_members)

/* There is one algorithm, and it takes all the workspace that it is offered. */
BLAS_CALL(cublasLtMatmulAlgoGetHeuristic, void *handle, const struct matmul *matmul,
          const struct layout *a, const struct layout *b, const struct layout *c,
          const struct layout *d, const struct preference *preference, int wanted,
          struct heuristic *results, int *count) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    if (!matmul || !a || !b || !c || !d || !preference || wanted < 1 || !results || !count)
        return BLAS_INVALID_VALUE;
    results[0] = (struct heuristic){.workspace_size = preference->workspace_size, .waves = 1};
    *count = 1;
    return BLAS_SUCCESS;
}

/* False unless the layout gives, after the operation, that many rows and columns. */
static bool matrix_make(struct matrix *matrix, const void *address, const struct layout *layout,
                        enum operation operation, int64_t rows, int64_t columns) {
    bool by_rows = layout->order == ORDER_ROWS, transposed = operation != OPERATION_NONE;
    *matrix = (struct matrix){address, 1, layout->leading, layout->stride, .type = layout->type};
    if (by_rows != transposed)
        *matrix = matrix_transposed(*matrix);
    return operation <= OPERATION_CONJUGATE_TRANSPOSE &&
           layout->rows == (transposed ? columns : rows) &&
           layout->columns == (transposed ? rows : columns) &&
           layout->leading >= (by_rows ? layout->columns : layout->rows);
}

static bool epilogue_apply(const struct matmul *matmul, struct product *product) {
    uint32_t rest = matmul->epilogue & ~EPILOGUE_BIAS;
    if (matmul->epilogue & EPILOGUE_BIAS) {
        cudaDataType type =
            matmul->bias_type == TYPE_OF_D ? product->d.type : (cudaDataType)matmul->bias_type;
        product->bias = (struct matrix){matmul->bias, 1, 0, matmul->bias_stride, .type = type};
    }
    if (rest == EPILOGUE_RELU)
        product->activation = ACTIVATION_RELU;
    if (rest == EPILOGUE_GELU)
        product->activation = ACTIVATION_GELU;
    return product->activation != ACTIVATION_NONE || matmul->epilogue == EPILOGUE_DEFAULT ||
           matmul->epilogue == EPILOGUE_BIAS;
}

BLAS_CALL(cublasLtMatmul, void *handle, const struct matmul *matmul, const void *alpha,
          const void *a, const struct layout *a_layout, const void *b,
          const struct layout *b_layout, const void *beta, const void *c,
          const struct layout *c_layout, void *d, const struct layout *d_layout,
          const void *algorithm, void *workspace, size_t workspace_size, CUstream stream) {
    (void)algorithm;
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    if (!matmul || !a_layout || !b_layout || !c_layout || !d_layout)
        return INVALID("%s lacks a descriptor", __func__);
    const struct layout *layouts[] = {a_layout, b_layout, c_layout, d_layout};
    for (size_t i = 0; i < sizeof layouts / sizeof(void *); i++) {
        if ((uint32_t)layouts[i]->order > ORDER_ROWS)
            return UNSUPPORTED("%s with order %d", __func__, layouts[i]->order);
        if (layouts[i]->count != d_layout->count)
            return INVALID("%s was given batches of different sizes", __func__);
    }
    if (scale_type_for(matmul->compute_type) != (cudaDataType)matmul->scale_type)
        return UNSUPPORTED("%s with compute type %d and scale type %d", __func__,
                           matmul->compute_type, matmul->scale_type);
    int64_t m = d_layout->rows, n = d_layout->columns;
    int64_t k = matmul->transpose_a == OPERATION_NONE ? a_layout->columns : a_layout->rows;
    struct product product = {m, n, k, d_layout->count, .scale_type = matmul->scale_type};
    if (!matrix_make(&product.a, a, a_layout, matmul->transpose_a, m, k) ||
        !matrix_make(&product.b, b, b_layout, matmul->transpose_b, k, n) ||
        !matrix_make(&product.c, c, c_layout, OPERATION_NONE, m, n) ||
        !matrix_make(&product.d, d, d_layout, OPERATION_NONE, m, n))
        return INVALID("%s was given layouts that do not fit each other", __func__);
    if (!epilogue_apply(matmul, &product))
        return UNSUPPORTED("%s with epilogue %u", __func__, matmul->epilogue);
    struct call call = {__func__, stream, workspace, workspace_size, matmul->pointer_mode,
                        alpha,    beta};
    return product_submit(product, &call);
}

size_t cublasLtGetVersion(void);
size_t cublasLtGetVersion(void) {
    return release.blas_version;
}

/* Engines import these. */
UNIMPLEMENTED(cublasLtMatmulAlgoCheck, BLAS_NOT_SUPPORTED)
UNIMPLEMENTED(cublasLtMatmulAlgoConfigGetAttribute, BLAS_NOT_SUPPORTED)
UNIMPLEMENTED(cublasLtMatmulAlgoConfigSetAttribute, BLAS_NOT_SUPPORTED)
UNIMPLEMENTED(cublasLtMatmulAlgoInit, BLAS_NOT_SUPPORTED)
UNIMPLEMENTED(cublasLtMatrixTransform, BLAS_NOT_SUPPORTED)
UNIMPLEMENTED(cublasLtMatrixTransformDescCreate, BLAS_NOT_SUPPORTED)
UNIMPLEMENTED(cublasLtMatrixTransformDescDestroy, BLAS_NOT_SUPPORTED)
