/* Device, managed, pinned and pooled memory, and what is known about a pointer. */
#include "tests/sim/runtime/cudart/api.h"

#include <stdbool.h>

/* The driver refuses an empty allocation, where the runtime gives NULL. */
static CUresult allocate_nothing(void **pointer) {
    if (!pointer)
        return CUDA_ERROR_INVALID_VALUE;
    *pointer = NULL;
    return CUDA_SUCCESS;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    return WITH_CONTEXT(DRIVER(cuMemGetInfo, available, total));
}

cudaError_t cudaMalloc(void **pointer, size_t size) {
    return WITH_CONTEXT(size ? DRIVER(cuMemAlloc, (CUdeviceptr *)pointer, size)
                             : allocate_nothing(pointer));
}

cudaError_t cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height) {
    return WITH_CONTEXT(width && height ? DRIVER(cuMemAllocPitch, (CUdeviceptr *)pointer, pitch,
                                                 width, height, sizeof(int))
                                        : allocate_nothing(pointer));
}

cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned flags) {
    return WITH_CONTEXT(size ? DRIVER(cuMemAllocManaged, (CUdeviceptr *)pointer, size, flags)
                             : allocate_nothing(pointer));
}

/* Managed memory never moves here, so a valid hint has nothing to do. The runtimes of CUDA 12 and
 * 13 differ in the arguments that follow these. */
cudaError_t prefetch(const void *pointer, size_t size) __asm__("cudaMemPrefetchAsync");
cudaError_t prefetch(const void *pointer, size_t size) {
    struct cudaPointerAttributes attributes;
    const bool is_managed = cudaPointerGetAttributes(&attributes, pointer) == cudaSuccess &&
                            attributes.type == cudaMemoryTypeManaged;
    return WITH_CONTEXT(is_managed && size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

cudaError_t cudaFree(void *pointer) {
    return WITH_CONTEXT(pointer ? DRIVER(cuMemFree, (CUdeviceptr)pointer) : CUDA_SUCCESS);
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags) {
    return WITH_CONTEXT(size ? DRIVER(cuMemHostAlloc, pointer, size, flags)
                             : allocate_nothing(pointer));
}

cudaError_t cudaMallocHost(void **pointer, size_t size) {
    return cudaHostAlloc(pointer, size, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void *pointer) {
    return WITH_CONTEXT(pointer ? DRIVER(cuMemFreeHost, pointer) : CUDA_SUCCESS);
}

cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned flags) {
    return WITH_CONTEXT(DRIVER(cuMemHostRegister, pointer, size, flags));
}

cudaError_t cudaHostUnregister(void *pointer) {
    return WITH_CONTEXT(DRIVER(cuMemHostUnregister, pointer));
}

cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned flags) {
    return WITH_CONTEXT(DRIVER(cuMemHostGetDevicePointer, (CUdeviceptr *)device, host, flags));
}

STREAM_CALL(cudaMallocAsync, _ptsz, (void **pointer, size_t size, cudaStream_t stream),
            size ? DRIVER_IN(table, cuMemAllocAsync, (CUdeviceptr *)pointer, size, stream)
                 : allocate_nothing(pointer))

STREAM_CALL(cudaFreeAsync, _ptsz, (void *pointer, cudaStream_t stream),
            pointer ? DRIVER_IN(table, cuMemFreeAsync, (CUdeviceptr)pointer, stream) : CUDA_SUCCESS)

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    return WITH_CONTEXT(DRIVER(cuDeviceGetDefaultMemPool, pool, device));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value) {
    return WITH_CONTEXT(DRIVER(cuMemPoolGetAttribute, pool, (CUmemPool_attribute)which, value));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value) {
    return WITH_CONTEXT(DRIVER(cuMemPoolSetAttribute, pool, (CUmemPool_attribute)which, value));
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const struct cudaMemAccessDesc *access,
                                 size_t count) {
    return WITH_CONTEXT(DRIVER(cuMemPoolSetAccess, pool, (const CUmemAccessDesc *)access, count));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
    return WITH_CONTEXT(DRIVER(cuMemPoolTrimTo, pool, keep));
}

/* Sets members one by one, because CUDA 13's struct is longer than the caller's. */
static CUresult pointer_describe(struct cudaPointerAttributes *out, const void *pointer) {
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    unsigned type = 0, managed = 0;
    out->devicePointer = out->hostPointer = NULL;
    CUpointer_attribute wanted[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_HOST_POINTER,
    };
    void *values[] = {&type, &managed, &out->device, &out->devicePointer, &out->hostPointer};
    TRY(DRIVER(cuPointerGetAttributes, sizeof wanted / sizeof *wanted, wanted, values,
               (CUdeviceptr)pointer));
    out->type = managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    if (out->type == cudaMemoryTypeUnregistered)
        out->device = cudaInvalidDeviceId;
    return CUDA_SUCCESS;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *pointer) {
    return WITH_DRIVER(pointer_describe(out, pointer));
}
