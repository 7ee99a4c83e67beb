/* cuMemFree and cuMemFreeAsync of our allocations. */
#include "shim/calls/memory/loads.h"
#include "shim/calls/memory/memory.h"
#include "shim/calls/memory/request.h"
#include "shim/calls/memory/stream_pool.h"
#include "shim/space/release.h"
#include "shim/space/slab.h"
#include "shim/sync/capture.h"
#include "shim/sync/lock.h"
#include "shim/trace/trace.h"

bool memory_owns(CUdeviceptr address) {
    return arena_contains(address);
}

/* The driver has to refuse the call itself, to invalidate the capture as it would without us. It
 * must not free our address, so it gets one that is never valid. */
bool memory_capture_refuses_free(CUdeviceptr address) {
    return memory_owns(address) && capture_forbids_allocation() &&
           driver.cuMemFree(1) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

/* A slab's blocks may have been freed in different streams, so no one event tells when it can go.
 */
static CUresult free_block(struct allocation *slab, struct block block, CUstream stream) {
    const bool waits = !stream && !slab->stream_pool;
    const uint64_t serial = slab->serial;
    TRACE("free", "\"address\":%llu", block.base);
    if (!slab_free_block(slab, block, waits ? 0 : small_stream_id(stream))) {
        if (waits)
            return release_when_idle(slab);
        release_later(slab);
        return CUDA_SUCCESS;
    }
    small_note_freed(block.size);
    if (!waits)
        return CUDA_SUCCESS;
    const CUresult result = release_await_idle(slab->device);
    if (slab->serial == serial && slab->life == ALLOCATION_LIVE)
        slab_note_idle(slab, result == CUDA_SUCCESS);
    return result == RESULT_BUSY ? CUDA_SUCCESS : result;
}

CUresult memory_free(CUdeviceptr address, CUstream stream) {
    filling_note_free(&thread_filling);
    if (!arena_contains(address))
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    /* A graph may free only what a graph allocated. */
    if (stream && !capture_stream_runs(stream))
        return capture_records(stream) ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
    DRIVER_LOCK_SCOPE;
    struct allocation *allocation = allocation_at(address);
    const struct block block = allocation ? block_at(allocation, address) : (struct block){0};
    if (!allocation || block.base != address || allocation->life != ALLOCATION_LIVE ||
        allocation->opened || allocation->reserved)
        return CUDA_ERROR_INVALID_VALUE;
    load_note_freed(allocation, block);
    stream_pool_freed(allocation, block.size);
    CUresult result = CUDA_SUCCESS;
    if (allocation->is_slab)
        result = free_block(allocation, block, stream);
    else if (stream)
        release_in_order(allocation, stream);
    else if (allocation->stream_pool) /* for which cuMemFree promises not to wait */
        release_later(allocation);
    else
        result = release_when_idle(allocation);
    return result;
}
