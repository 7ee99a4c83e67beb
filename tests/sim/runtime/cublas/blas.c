/* libcublas's products. Its matrices are stored by columns. */
#include "tests/sim/runtime/common/context.h"
#include "tests/sim/runtime/common/driver.h"
#include "tests/sim/runtime/cublas/handle.h"

/* A matrix as the caller gives it. */
struct operand {
    const void *address;
    cudaDataType type;
    int leading;
    long long stride;
    bool is_array;
};

struct gemm {
    enum operation transpose_a, transpose_b;
    int m, n, k;
    const void *alpha, *beta;
    int count, compute_type;
    struct operand a, b, c;
};

static enum blas_status submit(struct handle *handle, const char *name, struct product product,
                               const void *alpha, const void *beta) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    struct call call = handle_call(handle, name);
    call.alpha = alpha;
    call.beta = beta;
    product.d = product.c;
    return product_submit(product, &call);
}

/* The rows and columns are those after the operation. */
static bool matrix_make(struct matrix *matrix, struct operand operand, enum operation operation,
                        int rows, int columns) {
    *matrix = (struct matrix){operand.address, 1, operand.leading, operand.stride, operand.type,
                              operand.is_array};
    if (operation != OPERATION_NONE)
        *matrix = matrix_transposed(*matrix);
    return operation <= OPERATION_CONJUGATE_TRANSPOSE && operand.leading >= 1 &&
           operand.leading >= (operation == OPERATION_NONE ? rows : columns);
}

static enum blas_status gemm_submit(struct handle *handle, const char *name, struct gemm gemm) {
    struct product product = {gemm.m, gemm.n, gemm.k, gemm.count,
                              .scale_type = scale_type_for(gemm.compute_type)};
    if (!matrix_make(&product.a, gemm.a, gemm.transpose_a, gemm.m, gemm.k) ||
        !matrix_make(&product.b, gemm.b, gemm.transpose_b, gemm.k, gemm.n) ||
        !matrix_make(&product.c, gemm.c, OPERATION_NONE, gemm.m, gemm.n))
        return INVALID("%s was given a bad operation or leading dimension", name);
    return submit(handle, name, product, gemm.alpha, gemm.beta);
}

/* The forms in which a call takes a matrix: its parameters, and the operand that they make. */
#define PLAIN(x) const void *x, int ld##x
#define PLAIN_OPERAND(x, type) x, type, ld##x, 0, false
#define STRIDED(x) PLAIN(x), long long x##_stride
#define STRIDED_OPERAND(x, type) x, type, ld##x, x##_stride, false
#define ARRAY(x) PLAIN(x)
#define ARRAY_OPERAND(x, type) x, type, ld##x, 0, true
#define TYPED(x) const void *x, cudaDataType x##_type, int ld##x
#define TYPED_OPERAND(x, type) PLAIN_OPERAND(x, x##_type)
#define TYPED_STRIDED(x) TYPED(x), long long x##_stride
#define TYPED_STRIDED_OPERAND(x, type) STRIDED_OPERAND(x, x##_type)
#define TYPED_ARRAY(x) TYPED(x)
#define TYPED_ARRAY_OPERAND(x, type) ARRAY_OPERAND(x, x##_type)

/* What follows `count` are the call's parameters after C. */
#define GEMM(name, FORM, type, count, ...)                                                         \
    BLAS_CALL(name, struct handle *handle, enum operation transpose_a, enum operation transpose_b, \
              int m, int n, int k, const void *alpha, FORM(a), FORM(b), const void *beta, FORM(c), \
              ##__VA_ARGS__) {                                                                     \
        struct gemm gemm = {transpose_a,                                                           \
                            transpose_b,                                                           \
                            m,                                                                     \
                            n,                                                                     \
                            k,                                                                     \
                            alpha,                                                                 \
                            beta,                                                                  \
                            count,                                                                 \
                            type,                                                                  \
                            .a = {FORM##_OPERAND(a, type)},                                        \
                            .b = {FORM##_OPERAND(b, type)},                                        \
                            .c = {FORM##_OPERAND(c, type)}};                                       \
        return gemm_submit(handle, #name, gemm);                                                   \
    }

#define GEMMS(letter, suffix, type)                                                                \
    GEMM(cublas##letter##gemm##suffix, PLAIN, type, 1)                                             \
    GEMM(cublas##letter##gemmBatched, ARRAY, type, count, int count)                               \
    GEMM(cublas##letter##gemmStridedBatched, STRIDED, type, count, int count)
GEMMS(H, , CUDA_R_16F)
GEMMS(S, _v2, CUDA_R_32F)
GEMMS(D, _v2, CUDA_R_64F)

#define COMPUTE int compute_type, int algorithm __attribute__((unused))
GEMM(cublasSgemmEx, TYPED, CUDA_R_32F, 1)
GEMM(cublasGemmEx, TYPED, compute_type, 1, COMPUTE)
GEMM(cublasGemmBatchedEx, TYPED_ARRAY, compute_type, count, int count, COMPUTE)
GEMM(cublasGemmStridedBatchedEx, TYPED_STRIDED, compute_type, count, int count, COMPUTE)

/* Only without B, which is how engines transpose: an empty product, plus alpha times A. */
#define GEAM(name, element, type)                                                                  \
    BLAS_CALL(name, struct handle *handle, enum operation transpose_a, enum operation transpose_b, \
              int m, int n, const element *alpha, PLAIN(a), const element *beta, PLAIN(b),         \
              PLAIN(c)) {                                                                          \
        (void)transpose_b, (void)b, (void)ldb;                                                     \
        return copy_scaled(handle, #name, transpose_a, m, n, alpha, beta,                          \
                           (struct operand){PLAIN_OPERAND(a, type)},                               \
                           (struct operand){PLAIN_OPERAND(c, type)});                              \
    }

static enum blas_status copy_scaled(struct handle *handle, const char *name,
                                    enum operation transpose, int m, int n, const void *alpha,
                                    const void *beta, struct operand a, struct operand c) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    struct call call = handle_call(handle, name);
    if (call.pointer_mode != POINTER_MODE_HOST || !beta || element_load(beta, a.type) != 0)
        return UNSUPPORTED("%s with a beta that is not zero, or not on the host", name);
    struct product product = {m, n, 0, 1, .a.type = a.type, .b.type = a.type, .scale_type = a.type};
    if (!matrix_make(&product.c, a, transpose, m, n) ||
        !matrix_make(&product.d, c, OPERATION_NONE, m, n))
        return INVALID("%s was given a bad operation or leading dimension", name);
    call.alpha = beta;
    call.beta = alpha;
    return product_submit(product, &call);
}
GEAM(cublasSgeam, float, CUDA_R_32F)
GEAM(cublasDgeam, double, CUDA_R_64F)

/* A column. With a negative step it starts at the highest address. */
static struct matrix vector_make(const void *address, cudaDataType type, int64_t step, int count) {
    int64_t first = step < 0 && count > 0 ? (1 - count) * step : 0;
    return (struct matrix){(const char *)address + first * element_size(type), step, .type = type};
}

static enum blas_status gemv(struct handle *handle, const char *name, enum operation transpose,
                             int m, int n, const void *alpha, struct operand a, const void *x,
                             int x_step, const void *beta, void *y, int y_step) {
    int rows = transpose == OPERATION_NONE ? m : n, columns = transpose == OPERATION_NONE ? n : m;
    /* Unlike a gemm, an empty one does not scale its result. */
    struct product product = {rows, 1, columns, columns != 0, .scale_type = a.type};
    if (!matrix_make(&product.a, a, transpose, rows, columns) || !x_step || !y_step)
        return INVALID("%s was given a bad operation, leading dimension or step", name);
    product.b = vector_make(x, a.type, x_step, columns);
    product.c = vector_make(y, a.type, y_step, rows);
    return submit(handle, name, product, alpha, beta);
}

#define GEMV(name, type)                                                                           \
    BLAS_CALL(name, struct handle *handle, enum operation transpose, int m, int n,                 \
              const void *alpha, PLAIN(a), const void *x, int x_step, const void *beta, void *y,   \
              int y_step) {                                                                        \
        return gemv(handle, #name, transpose, m, n, alpha,                                         \
                    (struct operand){PLAIN_OPERAND(a, type)}, x, x_step, beta, y, y_step);         \
    }
GEMV(cublasSgemv_v2, CUDA_R_32F)
GEMV(cublasDgemv_v2, CUDA_R_64F)

/* The call waits for a result that goes to the host. */
static enum blas_status submit_and_fetch(struct product product, const struct call *call) {
    void *result = (void *)product.d.address;
    CUdeviceptr staging = 0;
    if (context_enter() != CUDA_SUCCESS ||
        DRIVER(cuMemAlloc, &staging, sizeof(double)) != CUDA_SUCCESS)
        return BLAS_ALLOC_FAILED;
    product.c.address = product.d.address = (void *)staging;
    enum blas_status status = product_submit(product, call);
    if (status == BLAS_SUCCESS &&
        (DRIVER(cuMemcpyDtoHAsync, result, staging, element_size(product.d.type), call->stream) ||
         DRIVER(cuStreamSynchronize, call->stream)))
        status = BLAS_EXECUTION_FAILED;
    DRIVER(cuMemFree, staging);
    return status;
}

static enum blas_status dot(struct handle *handle, const char *name, int n, struct matrix x,
                            struct matrix y, struct matrix result, cudaDataType scale_type) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    if (!result.address)
        return INVALID("%s was given no place for its result", name);
    struct product product = {1,      1,      n > 0 ? n : 0,           1, matrix_transposed(x), y,
                              result, result, .scale_type = scale_type};
    double one = 0, zero = 0; /* room for any type */
    element_store(&one, scale_type, 1);
    struct call call = handle_call(handle, name);
    bool to_host = call.pointer_mode == POINTER_MODE_HOST;
    call.pointer_mode = POINTER_MODE_HOST;
    call.alpha = &one;
    call.beta = &zero;
    return to_host ? submit_and_fetch(product, &call) : product_submit(product, &call);
}

BLAS_CALL(cublasDotEx, struct handle *handle, int n, const void *x, cudaDataType x_type, int x_step,
          const void *y, cudaDataType y_type, int y_step, void *result, cudaDataType result_type,
          cudaDataType scale_type) {
    return dot(handle, __func__, n, vector_make(x, x_type, x_step, n),
               vector_make(y, y_type, y_step, n), vector_make(result, result_type, 1, 1),
               scale_type);
}

#define DOT(name, type)                                                                            \
    BLAS_CALL(name, struct handle *handle, int n, const void *x, int x_step, const void *y,        \
              int y_step, void *result) {                                                          \
        return dot(handle, #name, n, vector_make(x, type, x_step, n),                              \
                   vector_make(y, type, y_step, n), vector_make(result, type, 1, 1), type);        \
    }
DOT(cublasSdot_v2, CUDA_R_32F)
DOT(cublasDdot_v2, CUDA_R_64F)
