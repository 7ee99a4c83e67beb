#include "shim/space/release.h"

#include "shim/space/offers.h"
#include "shim/space/readback.h"
#include "shim/space/slab.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

void release_now(struct allocation *allocation) {
    struct device *device = allocation->device;
    const bool was_retired = allocation->life == ALLOCATION_RETIRED;
    DEVICE_SCOPE(device);
    readback_await(pages_of_all(allocation));

    offers_leave(pages_of_all(allocation));
    for (uint32_t index = 0; index < allocation->page_count; index++)
        if (allocation->pages[index].extent)
            extent_remove(allocation, allocation->pages[index].extent);
    if (allocation->freed_after) {
        CONTEXT_SCOPE(pushed, allocation->context);
        if (pushed == CUDA_SUCCESS)
            driver.cuEventDestroy(allocation->freed_after);
    }

    allocation_destroy(allocation);
    request_flush_releases();
    if (was_retired)
        device_end_transient(device);
}

/* Returns whether waiting can bring a fence to pass. */
static bool try_fence(int64_t patience, bool is_needed) {
    CUresult result = fence_begin();
    if (result == CUDA_SUCCESS)
        result = fence_await(clock_now() + patience);
    return result == RESULT_BUSY && drain_is_worth_waiting(FOREVER, is_needed);
}

bool release_reap(void) {
    bool tried = false, coming = false;
    for (struct allocation *allocation = arena.allocations, *next = NULL; allocation;
         allocation = next) {
        next = allocation->next;
        if (allocation->life != ALLOCATION_RETIRED)
            continue;
        CUresult state = CUDA_ERROR_NOT_READY;
        if (!allocation->freed_after) {
            if (!tried && !fence_has_passed(allocation->freed_before_fence)) {
                tried = true;
                fence_await_recent();
                coming |= try_fence(SHORTEST_DRAIN, false);
            }
            state = fence_has_passed(allocation->freed_before_fence) ? CUDA_SUCCESS : RESULT_BUSY;
        } else if (!context_is_ending(allocation->context)) {
            state = driver.cuEventQuery(allocation->freed_after);
        }
        if (state == CUDA_SUCCESS && readback_is_queued_for(pages_of_all(allocation)))
            state = CUDA_ERROR_NOT_READY;
        coming |= state == CUDA_ERROR_NOT_READY;
        if (state == CUDA_SUCCESS)
            release_now(allocation);
    }
    /* Host memory can stand in for what is retired, but not for a slab's freed blocks. */
    for (struct allocation *slab = arena.allocations; slab; slab = slab->next)
        if (slab->life == ALLOCATION_LIVE && slab_awaits_fence(slab, 0) && slab_has_gap(slab))
            return try_fence(CALL_RETRY_INTERVAL, true) || coming;
    return coming;
}

uint64_t release_pending_bytes(const struct device *device) {
    uint64_t bytes = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->life == ALLOCATION_RETIRED && next->device == device)
            bytes += pages_bytes(next->page_count - next->absent_pages);
    return bytes;
}

static void set_life(struct allocation *allocation, enum allocation_life life) {
    allocation->life = life;
    allocation->freed_before_fence = fence_next();
    if (life == ALLOCATION_RETIRED) {
        device_begin_transient(allocation->device);
        job_call_worker();
    }
}

static void retire(struct allocation *allocation, enum allocation_life life) {
    offers_note_free(pages_of_all(allocation), allocation->uploaded_bytes);
    set_life(allocation, life);
    allocation_end_predictions(allocation);
    process.usage_version++;
    if (!allocation->is_slab)
        TRACE("free", "\"address\":%llu", (CUdeviceptr)allocation->base);
}

void release_later(struct allocation *allocation) {
    retire(allocation, ALLOCATION_RETIRED);
}

/* Without an event it is reaped after a fence, which is only later than the stream asks for. */
void release_in_order(struct allocation *allocation, CUstream stream) {
    release_later(allocation);
    CUevent event = NULL;
    CUcontext context = NULL;
    if (driver.cuCtxGetCurrent(&context) || context != allocation->context ||
        driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))
        return;
    if (driver.cuEventRecord(event, stream) == CUDA_SUCCESS)
        allocation->freed_after = event;
    else
        driver.cuEventDestroy(event);
}

static CUresult synchronize(const struct device *device) {
    CUcontext contexts[MAX_CONTEXTS];
    const size_t count = context_list(device, contexts);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = context_synchronize_unlocked(contexts[i]);
    return result;
}

CUresult release_await_idle(const struct device *device) {
    return trouble_explain_fault(synchronize(device));
}

CUresult release_when_idle(struct allocation *allocation) {
    const uint64_t serial = allocation->serial;
    retire(allocation, ALLOCATION_BUSY);
    const struct device *device = allocation->device;
    const CUresult result = synchronize(device);
    if (allocation->serial == serial && result == CUDA_SUCCESS && !device->vmm.peers &&
        !readback_is_queued_for(pages_of_all(allocation))) {
        release_now(allocation);
    } else if (allocation->serial == serial) {
        /* A peer's kernel or another thread's observation may still use it. Either may be waiting
         * for this thread, so that wait has a limit. */
        set_life(allocation, ALLOCATION_RETIRED);
        release_reap();
    }
    return result == RESULT_BUSY ? CUDA_SUCCESS : trouble_explain_fault(result);
}

void release_context(CUcontext context) {
    for (struct allocation *allocation = arena.allocations, *next = NULL; allocation;
         allocation = next) {
        next = allocation->next;
        if (allocation->context != context)
            continue;
        allocation->freed_after = NULL; /* it went with the context */
        allocation->context = NULL;
        /* Stream-ordered memory belongs to its pool. */
        if (!allocation->stream_pool || allocation->life != ALLOCATION_LIVE)
            release_now(allocation);
    }
}
