/* The calls that only libcudart.so.13 has. */
#include "tests/sim/runtime/cudart/launch.h"
#include "tests/sim/runtime/cudart/properties.h"
#include "tests/sim/runtime/cudart/registry.h"

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    return WITH_DRIVER(properties_get(properties, sizeof *properties, device));
}

STREAM_CALL(cudaStreamGetCaptureInfo, _ptsz,
            (cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
             cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
             const cudaGraphEdgeData **edges, size_t *count),
            DRIVER_IN(table, capture_info_with_edges, stream, (CUstreamCaptureStatus *)status,
                      (cuuint64_t *)id, graph, dependencies, (const CUgraphEdgeData **)edges,
                      count))

/* nvcc's code only hands this handle to __cudaLaunchKernel, so the stub will do. */
cudaError_t __cudaGetKernel(const void **kernel, const void *stub);
cudaError_t __cudaGetKernel(const void **kernel, const void *stub) {
    struct function *function = NULL;
    *kernel = stub;
    return api_finish(registry_find(stub, &function));
}

STREAM_CALL(__cudaLaunchKernel, _ptsz,
            (const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
             cudaStream_t stream),
            launch_stub(table, kernel, grid, block, arguments, shared, stream, false))
