// One piece of work for each of NVIDIA's closed libraries. Their headers may be missing.
#include "tests/conformance/census/census.h"
#include "tests/support/child.h"
#include "tests/support/require.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

enum {
    SIDE = 1024,
    // cuDNN numbers these two types as the others do.
    REAL_32F = 0,
    REAL_16F = 2,
    COMPUTE_32F = 68,
    DEFAULT_ALGORITHM = -1,
    CHANNELS_LAST = 1,
    CROSS_CORRELATION = 1,
    TENSOR_CORES = 1,
    PRECOMPUTED_GEMM = 1,
};

struct work {
    struct operands operands;
    void *handle, *operation, *matrix, *filter;
    int type, columns;
};

static const float one = 1, zero = 0;
static void *library;

static void *symbol(const char *name) {
    void *found = dlsym(library, name);
    if (!found)
        child_skip("this release has no %s", name);
    return found;
}

// Calls by name, with the types that the arguments have.
#define CALL(name, types, ...) ((int(*) types)symbol(#name))(__VA_ARGS__)

static void *made_by(const char *constructor) {
    void *object = NULL;
    const int status = ((int (*)(void **))symbol(constructor))(&object);
    if (status != 0)
        child_skip("%s does not work on this driver (status %d)", constructor, status);
    return object;
}

static void open_either(const char *name, int newer, int older) {
    for (int release = newer; !library && release >= older; release--) {
        char file[64];
        snprintf(file, sizeof file, "lib%s.so.%d", name, release);
        library = dlopen(file, RTLD_NOW);
    }
    if (!library)
        child_skip("it needs lib%s, which is missing", name);
}

static int multiply(const void *argument) {
    const struct work *work = argument;
    const CUdeviceptr input = work->operands.input;
    return CALL(cublasGemmEx,
                (void *, int, int, int, int, int, const float *, CUdeviceptr, int, int, CUdeviceptr,
                 int, int, const float *, CUdeviceptr, int, int, int, int),
                work->handle, 0, 0, SIDE, work->columns, SIDE, &one, input, work->type, SIDE, input,
                work->type, SIDE, &zero, work->operands.output, work->type, SIDE, COMPUTE_32F,
                DEFAULT_ALGORITHM);
}

void census_of_cublas(struct operands operands) {
    open_either("cublas", 13, 12);
    struct work work = {operands, made_by("cublasCreate_v2"), .type = REAL_32F, .columns = SIDE};
    REQUIRE(!CALL(cublasSetStream_v2, (void *, CUstream), work.handle, operands.stream));
    census_take(operands.stream, "cuBLAS, 32-bit matrix by matrix", multiply, &work);
    work.type = REAL_16F;
    census_take(operands.stream, "cuBLAS, 16-bit matrix by matrix", multiply, &work);
    work.columns = 1;
    census_take(operands.stream, "cuBLAS, 16-bit matrix by vector", multiply, &work);
}

static int multiply_lightly(const void *argument) {
    const struct work *work = argument;
    const struct operands at = work->operands;
    return CALL(cublasLtMatmul,
                (void *, void *, const float *, CUdeviceptr, void *, CUdeviceptr, void *,
                 const float *, CUdeviceptr, void *, CUdeviceptr, void *, void *, CUdeviceptr,
                 size_t, CUstream),
                work->handle, work->operation, &one, at.input, work->matrix, at.input, work->matrix,
                &zero, at.output, work->matrix, at.output, work->matrix, NULL, at.workspace,
                OPERAND_SIZE, at.stream);
}

void census_of_cublas_lt(struct operands operands) {
    open_either("cublasLt", 13, 12);
    struct work work = {.operands = operands, .handle = made_by("cublasLtCreate")};
    REQUIRE(!CALL(cublasLtMatmulDescCreate, (void **, int, int), &work.operation, COMPUTE_32F,
                  REAL_32F));
    REQUIRE(!CALL(cublasLtMatrixLayoutCreate, (void **, int, uint64_t, uint64_t, int64_t),
                  &work.matrix, REAL_16F, SIDE, SIDE, SIDE));
    census_take(operands.stream, "cuBLASLt, 16-bit matrix by matrix", multiply_lightly, &work);
}

static int convolve(const void *argument) {
    const struct work *work = argument;
    const struct operands at = work->operands;
    return CALL(cudnnConvolutionForward,
                (void *, const float *, void *, CUdeviceptr, void *, CUdeviceptr, void *, int,
                 CUdeviceptr, size_t, const float *, void *, CUdeviceptr),
                work->handle, &one, work->matrix, at.input, work->filter, at.input, work->operation,
                PRECOMPUTED_GEMM, at.workspace, OPERAND_SIZE, &zero, work->matrix, at.output);
}

void census_of_cudnn(struct operands operands) {
    open_either("cudnn", 9, 8);
    struct work work = {
        operands, made_by("cudnnCreate"), made_by("cudnnCreateConvolutionDescriptor"),
        made_by("cudnnCreateTensorDescriptor"), .filter = made_by("cudnnCreateFilterDescriptor")};
    REQUIRE(!CALL(cudnnSetStream, (void *, CUstream), work.handle, operands.stream));
    REQUIRE(!CALL(cudnnSetTensor4dDescriptor, (void *, int, int, int, int, int, int), work.matrix,
                  CHANNELS_LAST, REAL_16F, 8, 256, 14, 14));
    REQUIRE(!CALL(cudnnSetFilter4dDescriptor, (void *, int, int, int, int, int, int), work.filter,
                  REAL_16F, CHANNELS_LAST, 256, 256, 3, 3));
    REQUIRE(!CALL(cudnnSetConvolution2dDescriptor, (void *, int, int, int, int, int, int, int, int),
                  work.operation, 1, 1, 1, 1, 1, 1, CROSS_CORRELATION, REAL_32F));
    REQUIRE(!CALL(cudnnSetConvolutionMathType, (void *, int), work.operation, TENSOR_CORES));
    census_take(operands.stream, "cuDNN, a 16-bit convolution", convolve, &work);
}
