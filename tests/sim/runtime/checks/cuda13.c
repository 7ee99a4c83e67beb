/* A program built against CUDA 13's headers. It prints what the runtime tells it. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#define CHECK(call)                                                                                \
    do {                                                                                           \
        cudaError_t error = (call);                                                                \
        if (error != cudaSuccess) {                                                                \
            printf("error %d\n", error);                                                           \
            return 1;                                                                              \
        }                                                                                          \
    } while (0)

#define COMPARE(member, attribute)                                                                 \
    do {                                                                                           \
        int value = 0;                                                                             \
        CHECK(cudaDeviceGetAttribute(&value, cudaDevAttr##attribute, 0));                          \
        if (!value || (size_t)properties.member != (size_t)value)                                  \
            printf("%s is %zu, not %d\n", #member, (size_t)properties.member, value);              \
    } while (0)

/* Looks at a member behind each one that CUDA 13 dropped. */
static int properties_compare(void) {
    struct cudaDeviceProp properties;
    CHECK(cudaGetDeviceProperties(&properties, 0));
    COMPARE(major, ComputeCapabilityMajor);
    COMPARE(multiProcessorCount, MultiProcessorCount);
    COMPARE(canMapHostMemory, CanMapHostMemory);
    COMPARE(pciBusID, PciBusId);
    COMPARE(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
    COMPARE(cooperativeLaunch, CooperativeLaunch);
    COMPARE(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
    COMPARE(memoryPoolsSupported, MemoryPoolsSupported);
    return 0;
}

int main(void) {
    int version = 0;
    CHECK(cudaRuntimeGetVersion(&version));
    printf("runtime %d\n", version);
    void *memory = NULL;
    cudaStream_t stream = NULL;
    CHECK(cudaMalloc(&memory, 8));
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMemsetAsync(memory, 0, 8, stream));
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaGraphNode_t *nodes = NULL;
    const cudaGraphEdgeData *edges = NULL;
    size_t count = 0;
    CHECK(cudaStreamGetCaptureInfo(stream, &status, NULL, NULL, &nodes, &edges, &count));
    printf("capturing %d after %zu\n", status, count);
    return properties_compare();
}
