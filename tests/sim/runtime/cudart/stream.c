/* Streams and events, whose handles and flags are the driver's own. */
#include "tests/sim/runtime/cudart/api.h"

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return WITH_CONTEXT(DRIVER(cuStreamCreateWithPriority, stream, flags, priority));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return WITH_CONTEXT(DRIVER(cuStreamDestroy, stream));
}

STREAM_CALL(cudaStreamGetPriority, _ptsz, (cudaStream_t stream, int *priority),
            DRIVER_IN(table, cuStreamGetPriority, stream, priority))

STREAM_CALL(cudaStreamGetFlags, _ptsz, (cudaStream_t stream, unsigned *flags),
            DRIVER_IN(table, cuStreamGetFlags, stream, flags))

STREAM_CALL(cudaStreamQuery, _ptsz, (cudaStream_t stream), DRIVER_IN(table, cuStreamQuery, stream))

STREAM_CALL(cudaStreamSynchronize, _ptsz, (cudaStream_t stream),
            DRIVER_IN(table, cuStreamSynchronize, stream))

STREAM_CALL(cudaStreamWaitEvent, _ptsz, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
            DRIVER_IN(table, cuStreamWaitEvent, stream, event, flags))

STREAM_CALL(cudaStreamAddCallback, _ptsz,
            (cudaStream_t stream, cudaStreamCallback_t callback, void *data, unsigned flags),
            DRIVER_IN(table, cuStreamAddCallback, stream, (CUstreamCallback)callback, data, flags))

STREAM_CALL(cudaLaunchHostFunc, _ptsz, (cudaStream_t stream, cudaHostFn_t callback, void *data),
            DRIVER_IN(table, cuLaunchHostFunc, stream, callback, data))

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return WITH_CONTEXT(DRIVER(cuEventCreate, event, flags));
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return WITH_CONTEXT(DRIVER(cuEventDestroy, event));
}

STREAM_CALL(cudaEventRecord, _ptsz, (cudaEvent_t event, cudaStream_t stream),
            DRIVER_IN(table, cuEventRecord, event, stream))

STREAM_CALL(cudaEventRecordWithFlags, _ptsz,
            (cudaEvent_t event, cudaStream_t stream, unsigned flags),
            DRIVER_IN(table, cuEventRecordWithFlags, event, stream, flags))

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return WITH_CONTEXT(DRIVER(cuEventQuery, event));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return WITH_CONTEXT(DRIVER(cuEventSynchronize, event));
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return WITH_CONTEXT(DRIVER(cuEventElapsedTime, milliseconds, start, end));
}
