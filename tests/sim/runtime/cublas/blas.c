/* libcublas.so.12: handles and matrix products. */
#include <stdlib.h>

#include "tests/sim/runtime/common/context.h"
#include "tests/sim/runtime/cublas/inert.h"

struct handle {
    CUstream stream;
    int math_mode, pointer_mode;
};

BLAS_CALL(cublasCreate_v2, struct handle **handle) {
    if (!handle)
        return BLAS_INVALID_VALUE;
    if (context_enter() != CUDA_SUCCESS)
        return BLAS_NOT_INITIALIZED;
    *handle = calloc(1, sizeof **handle);
    return *handle ? BLAS_SUCCESS : BLAS_ALLOC_FAILED;
}

BLAS_CALL(cublasDestroy_v2, struct handle *handle) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    free(handle);
    return BLAS_SUCCESS;
}

#define SETTING(setter, getter, member)                                                            \
    BLAS_CALL(setter, struct handle *handle, __typeof__(handle->member) value) {                   \
        if (!handle)                                                                               \
            return BLAS_NOT_INITIALIZED;                                                           \
        handle->member = value;                                                                    \
        return BLAS_SUCCESS;                                                                       \
    }                                                                                              \
    BLAS_CALL(getter, struct handle *handle, __typeof__(handle->member) *value) {                  \
        if (!handle)                                                                               \
            return BLAS_NOT_INITIALIZED;                                                           \
        if (!value)                                                                                \
            return BLAS_INVALID_VALUE;                                                             \
        *value = handle->member;                                                                   \
        return BLAS_SUCCESS;                                                                       \
    }

SETTING(cublasSetStream_v2, cublasGetStream_v2, stream)
SETTING(cublasSetMathMode, cublasGetMathMode, math_mode)
SETTING(cublasSetPointerMode_v2, cublasGetPointerMode_v2, pointer_mode)

BLAS_CALL(cublasSetWorkspace_v2, struct handle *handle, void *workspace, size_t size) {
    return handle ? BLAS_SUCCESS : BLAS_NOT_INITIALIZED;
}

const char *cublasGetStatusString(enum blas_status status);
const char *cublasGetStatusString(enum blas_status status) {
    switch (status) {
    case BLAS_SUCCESS:
        return "success";
    case BLAS_NOT_INITIALIZED:
        return "no handle, or no CUDA context";
    case BLAS_ALLOC_FAILED:
        return "out of memory";
    case BLAS_INVALID_VALUE:
        return "invalid argument";
    case BLAS_EXECUTION_FAILED:
        return "the launch failed";
    case BLAS_NOT_SUPPORTED:
        return "the inert cuBLAS does not implement this call";
    }
    return "unknown status";
}

/* Each call launches a kernel named after it. Its parameters must include a, b and c. */
#define PRODUCT(name, ...)                                                                         \
    BLAS_CALL(name, struct handle *handle, __VA_ARGS__) {                                          \
        static struct function kernel = INERT_KERNEL("inert_" #name);                              \
        if (!handle)                                                                               \
            return BLAS_NOT_INITIALIZED;                                                           \
        return inert_launch(&kernel, handle->stream, (struct operands){.a = a, .b = b, .c = c});   \
    }

#define GEMM_SHAPE int transpose_a, int transpose_b, int m, int n, int k, const void *alpha

#define GEMM(name)                                                                                 \
    PRODUCT(name, GEMM_SHAPE, const void *a, int lda, const void *b, int ldb, const void *beta,    \
            void *c, int ldc)
GEMM(cublasHgemm)
GEMM(cublasSgemm_v2)
GEMM(cublasDgemm_v2)

#define GEMM_STRIDED(name)                                                                         \
    PRODUCT(name, GEMM_SHAPE, const void *a, int lda, long long a_stride, const void *b, int ldb,  \
            long long b_stride, const void *beta, void *c, int ldc, long long c_stride, int count)
GEMM_STRIDED(cublasSgemmStridedBatched)
GEMM_STRIDED(cublasDgemmStridedBatched)

#define GEMV(name)                                                                                 \
    PRODUCT(name, int transpose, int m, int n, const void *alpha, const void *a, int lda,          \
            const void *b, int b_step, const void *beta, void *c, int c_step)
GEMV(cublasSgemv_v2)
GEMV(cublasDgemv_v2)

#define DOT(name)                                                                                  \
    PRODUCT(name, int n, const void *a, int a_step, const void *b, int b_step, void *c)
DOT(cublasSdot_v2)
DOT(cublasDdot_v2)

PRODUCT(cublasDotEx, int n, const void *a, int a_type, int a_step, const void *b, int b_type,
        int b_step, void *c, int c_type, int compute_type)

#define TYPED_MATRICES                                                                             \
    const void *a, int a_type, int lda, const void *b, int b_type, int ldb, const void *beta,      \
        void *c, int c_type, int ldc
PRODUCT(cublasSgemmEx, GEMM_SHAPE, TYPED_MATRICES)
PRODUCT(cublasGemmEx, GEMM_SHAPE, TYPED_MATRICES, int compute_type, int algorithm)
/* Here a, b and c are device arrays of addresses, which a GPU's kernel also gets unopened. */
PRODUCT(cublasGemmBatchedEx, GEMM_SHAPE, TYPED_MATRICES, int count, int compute_type, int algorithm)

PRODUCT(cublasGemmStridedBatchedEx, GEMM_SHAPE, const void *a, int a_type, int lda,
        long long a_stride, const void *b, int b_type, int ldb, long long b_stride,
        const void *beta, void *c, int c_type, int ldc, long long c_stride, int count,
        int compute_type, int algorithm)
