/* cuMemFree and cuMemFreeAsync of our allocations. */
#include "shim/calls/memory/memory.h"
#include "shim/space/release.h"
#include "shim/sync/capture.h"
#include "shim/sync/lock.h"

/* The driver has to refuse the call itself, to invalidate the capture as it would without us. It
 * must not free our address, so it gets one that is never valid. */
bool memory_capture_refuses_free(CUdeviceptr address) {
    return memory_owns(address) && capture_forbids_allocation() &&
           driver.cuMemFree(1) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult memory_free(CUdeviceptr address, CUstream stream) {
    if (!arena_contains(address))
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    /* A graph may free only what a graph allocated. */
    if (stream && !capture_stream_runs(stream))
        return capture_records(stream) ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
    DRIVER_LOCK_SCOPE;
    struct allocation *allocation = allocation_at(address);
    CUresult result = CUDA_SUCCESS;
    if (!allocation || allocation->base != address || allocation->life != ALLOCATION_LIVE ||
        allocation->opened || allocation->reserved)
        result = CUDA_ERROR_INVALID_VALUE;
    else if (stream)
        release_in_order(allocation, stream);
    else if (allocation->stream_pool) /* for which cuMemFree promises not to wait */
        release_later(allocation);
    else
        result = release_when_idle(allocation);
    return result;
}
