/* The exported functions of weightpool.h, which documents them. */
#define WEIGHTPOOL_API __attribute__((visibility("default")))

#include <errno.h>
#include <string.h>
#include <weightpool.h>

#include "shim/calls/calls.h"
#include "shim/gpu/spans.h"
#include "shim/settle/settle.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/exposed.h"
#include "shim/space/offers.h"
#include "shim/space/usage.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

static int error_of(CUresult result) {
    switch ((int)result) {
    case CUDA_SUCCESS:
        return 0;
    case CUDA_ERROR_INVALID_VALUE:
        return -EINVAL;
    case CUDA_ERROR_NOT_FOUND:
        return -ENOENT;
    case CUDA_ERROR_OUT_OF_MEMORY:
        return -ENOMEM;
    case RESULT_BUSY:
    case RESULT_GAVE_UP:
        return -EBUSY;
    default:
        return -EIO;
    }
}

static struct weightpool_counters count(void) {
    DRIVER_LOCK_SCOPE;
    if (offers_are_urgent())
        offers_update();
    const struct usage total = usage_total();
    struct weightpool_counters counters = {.shared_bytes = total.shared_bytes,
                                           .private_bytes = total.private_bytes,
                                           .deferred_bytes = total.deferred_bytes,
                                           .mappings = total.mappings,
                                           .settles = process.settles,
                                           .detaches = process.detaches,
                                           .trials = process.trials};
    for (const struct device *device = devices; device; device = device->next) {
        counters.uploaded_bytes += device->uploaded_bytes;
        counters.skipped_bytes += device->skipped_bytes;
    }
    return counters;
}

int weightpool_read_counters(struct weightpool_counters *counters, size_t size) {
    if (!counters)
        return -EINVAL;
    CALL_SCOPE;
    const struct weightpool_counters now =
        memory_active ? count() : (struct weightpool_counters){0};
    memset(counters, 0, size);
    memcpy(counters, &now, MIN(size, sizeof now));
    return 0;
}

int64_t weightpool_commit(void) {
    if (!memory_active)
        return 0;
    CALL_SCOPE;
    JOB_SCOPE;
    int error = error_of(trouble_explain_fault(settle_in_job(SETTLE_COMMIT)));
    return error ? error : (int64_t)count().shared_bytes;
}

static CUresult find(const struct span *span, struct allocation **allocation) {
    *allocation = allocation_at(span->address);
    if (!*allocation || (*allocation)->life != ALLOCATION_LIVE)
        return CUDA_ERROR_NOT_FOUND;
    return allocation_holds(*allocation, span->address, span->size) ? CUDA_SUCCESS
                                                                    : CUDA_ERROR_INVALID_VALUE;
}

static CUresult exclude(void *argument, struct terms terms) {
    const struct span *span = argument;
    struct allocation *allocation = NULL;
    CUresult result = find(span, &allocation);
    if (result != CUDA_SUCCESS || !span->size)
        return result == CUDA_ERROR_NOT_FOUND ? CUDA_SUCCESS : result;
    const uint32_t first = page_index(allocation, span->address);
    const uint32_t end = page_index(allocation, span->address + span->size - 1) + 1;
    return pinning_exclude(allocation, first, end, terms);
}

static CUresult mark(void *argument, struct terms terms) {
    const struct span *span = argument;
    struct allocation *allocation = NULL;
    CUresult result = find(span, &allocation);
    if (result != CUDA_SUCCESS || allocation->pinned)
        return result;
    const size_t start = span->address - allocation->base, stop = start + span->size;
    const uint32_t first = (uint32_t)howmany(start, arena.page_size);
    const uint32_t end =
        stop == allocation->size ? allocation->page_count : (uint32_t)(stop / arena.page_size);
    result = backing_realise(allocation, first, end, FOR_WEIGHTS, terms);
    if (result != CUDA_SUCCESS)
        return result;
    process.epoch++;
    allocation_mark_weights(allocation, first, end);
    activity_upload(&process.activity, span->size, clock_now());
    return CUDA_SUCCESS;
}

int weightpool_exclude(uint64_t address, size_t bytes) {
    struct span span = {.address = address, .size = bytes};
    return memory_active ? error_of(slow_path(NULL, exclude, &span)) : 0;
}

int weightpool_mark_weights(uint64_t address, size_t bytes) {
    struct span span = {.address = address, .size = bytes};
    return memory_active ? error_of(slow_path(NULL, mark, &span)) : -ENOENT;
}
