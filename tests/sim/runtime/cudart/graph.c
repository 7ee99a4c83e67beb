/* Stream capture, and the graphs that it makes. */
#include "tests/sim/runtime/cudart/api.h"

STREAM_CALL(cudaStreamBeginCapture, _ptsz, (cudaStream_t stream, enum cudaStreamCaptureMode mode),
            DRIVER_IN(table, cuStreamBeginCapture, stream, (CUstreamCaptureMode)mode))

STREAM_CALL(cudaStreamEndCapture, _ptsz, (cudaStream_t stream, cudaGraph_t *graph),
            DRIVER_IN(table, cuStreamEndCapture, stream, graph))

STREAM_CALL(cudaStreamIsCapturing, _ptsz,
            (cudaStream_t stream, enum cudaStreamCaptureStatus *status),
            DRIVER_IN(table, cuStreamIsCapturing, stream, (CUstreamCaptureStatus *)status))

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    return WITH_DRIVER(DRIVER(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)mode));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    return WITH_CONTEXT(DRIVER(cuGraphGetNodes, graph, nodes, count));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return WITH_CONTEXT(DRIVER(cuGraphDestroy, graph));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
    return WITH_CONTEXT(DRIVER(cuGraphInstantiateWithFlags, executable, graph, flags));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags) {
    return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo *result) {
    return WITH_CONTEXT(
        DRIVER(cuGraphExecUpdate, executable, graph, (CUgraphExecUpdateResultInfo *)result));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return WITH_CONTEXT(DRIVER(cuGraphExecDestroy, executable));
}

STREAM_CALL(cudaGraphLaunch, _ptsz, (cudaGraphExec_t executable, cudaStream_t stream),
            DRIVER_IN(table, cuGraphLaunch, executable, stream))
