/* The calls that only libcudart.so.12 has. */
#include "tests/sim/runtime/cudart/properties.h"

enum {
    PROPERTIES_SIZE = 1032
};

cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int device);
cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int device) {
    return WITH_DRIVER(properties_get(properties, PROPERTIES_SIZE, device));
}

STREAM_CALL(cudaStreamGetCaptureInfo_v2, _ptsz,
            (cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
             cudaGraph_t *graph, const cudaGraphNode_t **dependencies, size_t *count),
            DRIVER_IN(table, cuStreamGetCaptureInfo, stream, (CUstreamCaptureStatus *)status,
                      (cuuint64_t *)id, graph, dependencies, count))
