/* Launches, and questions about kernels. The arguments go to the driver as the engine made them. */
#include "tests/sim/runtime/cudart/launch.h"

#include "tests/sim/runtime/cudart/registry.h"

/* kernel<<<...>>>(arguments) pushes, evaluates the arguments, which may launch too, and pops. */
enum {
    MAX_NESTED_LAUNCHES = 8
};
static _Thread_local cudaLaunchConfig_t pending[MAX_NESTED_LAUNCHES];
static _Thread_local unsigned pending_count;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream);
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    if (pending_count == MAX_NESTED_LAUNCHES)
        return api_finish((CUresult)cudaErrorInvalidConfiguration);
    pending[pending_count++] = (cudaLaunchConfig_t){
        .gridDim = grid, .blockDim = block, .dynamicSmemBytes = shared, .stream = stream};
    return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
                                       cudaStream_t *stream);
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
                                       cudaStream_t *stream) {
    if (pending_count == 0)
        return api_finish((CUresult)cudaErrorMissingConfiguration);
    const cudaLaunchConfig_t *config = &pending[--pending_count];
    *grid = config->gridDim;
    *block = config->blockDim;
    *shared = config->dynamicSmemBytes;
    *stream = config->stream;
    return cudaSuccess;
}

CUresult launch_stub(const struct driver *table, const void *stub, dim3 grid, dim3 block,
                     void **arguments, size_t shared, cudaStream_t stream, bool cooperative) {
    CUfunction function = NULL;
    TRY(registry_resolve(stub, &function));
    if (cooperative)
        return DRIVER_IN(table, cuLaunchCooperativeKernel, function, grid.x, grid.y, grid.z,
                         block.x, block.y, block.z, (unsigned)shared, stream, arguments);
    return DRIVER_IN(table, cuLaunchKernel, function, grid.x, grid.y, grid.z, block.x, block.y,
                     block.z, (unsigned)shared, stream, arguments, NULL);
}

STREAM_CALL(cudaLaunchKernel, _ptsz,
            (const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
             cudaStream_t stream),
            launch_stub(table, stub, grid, block, arguments, shared, stream, false))

STREAM_CALL(cudaLaunchCooperativeKernel, _ptsz,
            (const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
             cudaStream_t stream),
            launch_stub(table, stub, grid, block, arguments, shared, stream, true))

_Static_assert(sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute),
               "launch attributes pass to the driver unconverted");

static CUresult launch_extended(const struct driver *table, const cudaLaunchConfig_t *config,
                                const void *stub, void **arguments) {
    if (!config)
        return CUDA_ERROR_INVALID_VALUE;
    CUfunction function = NULL;
    TRY(registry_resolve(stub, &function));
    CUlaunchConfig converted = {
        .gridDimX = config->gridDim.x,
        .gridDimY = config->gridDim.y,
        .gridDimZ = config->gridDim.z,
        .blockDimX = config->blockDim.x,
        .blockDimY = config->blockDim.y,
        .blockDimZ = config->blockDim.z,
        .sharedMemBytes = (unsigned)config->dynamicSmemBytes,
        .hStream = config->stream,
        .attrs = (CUlaunchAttribute *)config->attrs,
        .numAttrs = config->numAttrs,
    };
    return DRIVER_IN(table, cuLaunchKernelEx, &converted, function, arguments, NULL);
}

STREAM_CALL(cudaLaunchKernelExC, _ptsz,
            (const cudaLaunchConfig_t *config, const void *stub, void **arguments),
            launch_extended(table, config, stub, arguments))

static CUresult kernel_enter(const void *stub, struct function **function) {
    TRY(context_enter());
    return registry_find(stub, function);
}

static CUresult attributes_get(struct cudaFuncAttributes *out, struct function *function) {
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    *out = (struct cudaFuncAttributes){0};
    int shared = 0, constant = 0, local = 0;
    const struct {
        CUfunction_attribute attribute;
        int *value;
    } wanted[] = {
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, &shared},
        {CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, &constant},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, &local},
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &out->maxThreadsPerBlock},
        {CU_FUNC_ATTRIBUTE_NUM_REGS, &out->numRegs},
        {CU_FUNC_ATTRIBUTE_PTX_VERSION, &out->ptxVersion},
        {CU_FUNC_ATTRIBUTE_BINARY_VERSION, &out->binaryVersion},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, &out->maxDynamicSharedSizeBytes},
    };
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        TRY(function_get_attribute(function, wanted[i].attribute, wanted[i].value));
    out->sharedSizeBytes = (size_t)shared;
    out->constSizeBytes = (size_t)constant;
    out->localSizeBytes = (size_t)local;
    return CUDA_SUCCESS;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *stub) {
    struct function *function = NULL;
    return API_AFTER(kernel_enter(stub, &function), attributes_get(out, function));
}

cudaError_t cudaFuncSetAttribute(const void *stub, enum cudaFuncAttribute which, int value) {
    struct function *function = NULL;
    return API_AFTER(kernel_enter(stub, &function),
                     function_set_attribute(function, (CUfunction_attribute)which, value));
}

static CUresult occupancy_get(int *blocks, const void *stub, int block_size, size_t shared,
                              unsigned flags) {
    CUfunction function = NULL;
    TRY(registry_resolve(stub, &function));
    return DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, blocks, function,
                  block_size, shared, flags);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub,
                                                                   int block_size, size_t shared,
                                                                   unsigned flags) {
    return WITH_CONTEXT(occupancy_get(blocks, stub, block_size, shared, flags));
}
