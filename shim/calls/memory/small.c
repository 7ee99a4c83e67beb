/* The small allocations of a load, which get blocks in slabs. */
#include "shim/calls/memory/request.h"
#include "shim/calls/slow_path.h"
#include "shim/space/host_memory.h"
#include "shim/space/release.h"
#include "shim/space/slab.h"
#include "shim/space/usage.h"
#include "shim/sync/capture.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

static struct allocation *slab_with_room(const struct request *request) {
    struct allocation *slab = allocation_at(request->series->slab);
    return slab && slab->is_slab && slab->block_size == request->size &&
                   slab->context == request->context && slab->stream_pool == request->stream_pool &&
                   slab_has_room(slab)
               ? slab
               : NULL;
}

/* A series can lose its slab again and again: to a free, an export or another GPU. */
static bool can_afford_another(void) {
    uint64_t waste = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->is_slab && size_is_packed(next->block_size))
            waste += roundup(next->size, arena.page_size) - next->size;
    return waste * SLAB_WASTE_SHARE <= arena.allocated_bytes;
}

static struct allocation *begin_slab(const struct request *request) {
    if (size_is_packed(request->size) && !can_afford_another())
        return NULL;
    const struct predict_reply pool = size_predict(request->device, slab_size_hint(request->size));
    struct allocation *slab = slab_create(request->device, request->context, request->size);
    if (slab) {
        allocation_set_origin(slab, request->stream_pool, pool.allocations);
        allocation_expect(slab, pool);
    }
    return slab;
}

static CUresult grow(struct allocation *slab, struct request *request, struct terms terms) {
    /* As for a large allocation: the limit does not count weights. */
    if (!slab->provisional &&
        slab_next_bytes(slab) > usage_headroom(slab->device, COUNT_UNWRITTEN)) {
        if (!process.loading)
            return RESULT_NOT_OURS;
        allocation_set_origin(slab, slab->stream_pool, true);
    }
    const CUresult result = slab_add_block(slab, &request->address, terms_with(terms, HOST_NEVER));
    /* An allocation must not wait for a busy GPU. The next one starts another slab. */
    if (result == RESULT_BUSY)
        request->series->slab = 0;
    return result == RESULT_BUSY ? RESULT_NOT_OURS : result;
}

static CUresult add_block(void *argument, struct terms terms) {
    struct request *request = argument;
    /* That load is over. Another must not lie behind it, where no other process would have it. */
    if (request->series->slab && process.launched && !process.activity.wants_finish) {
        *request->series = (struct series){.size = request->series->size};
        return RESULT_NOT_OURS;
    }
    /* Finds a context that has faulted, where a deferred block would not. */
    CUresult result = driver.cuMemGetInfo(&(size_t){0}, &(size_t){0});
    if (result != CUDA_SUCCESS)
        return result;
    struct allocation *slab = slab_with_room(request);
    if (!slab && !(slab = begin_slab(request)))
        return RESULT_NOT_OURS;
    result = grow(slab, request, terms);
    if (result != CUDA_SUCCESS) {
        if (!slab->size)
            release_now(slab);
        return result;
    }
    request->series->slab = slab->base;
    if (slab->predicted_parts)
        process.has_pages_to_flush = true;
    activity_allocate(&process.activity, arena.allocated_bytes, slab->provisional, process.loading,
                      clock_now());
    TRACE("alloc", "\"gpu\":%d,\"address\":%llu,\"size\":%zu,\"kind\":\"%s\",\"backing\":\"%s\"",
          slab->device->ordinal, request->address, request->size,
          request->stream_pool ? "stream_ordered" : "device",
          slab->provisional ? "deferred" : "private");
    return CUDA_SUCCESS;
}

/* Whatever goes wrong, the driver gets its turn, and gives its own error. */
CUresult small_allocate(struct request *request) {
    return !capture_any_open() && slow_path(NULL, add_block, request) == CUDA_SUCCESS
               ? CUDA_SUCCESS
               : RESULT_NOT_OURS;
}

static struct size_set freed_sizes;

bool small_may_reuse(size_t size) {
    return size_set_has(&freed_sizes, size);
}

void small_note_freed(size_t size) {
    size_set_put(&freed_sizes, size, true);
}

uint64_t small_stream_id(CUstream stream) {
    unsigned long long id = 0;
    return stream && driver.cuStreamGetId && driver.cuStreamGetId(stream, &id) == CUDA_SUCCESS
               ? id + 1
               : ANY_STREAM;
}

CUresult small_reuse(struct request *request, CUstream stream) {
    DRIVER_LOCK_SCOPE;
    const uint64_t stream_id = stream ? small_stream_id(stream) : 0;
    bool any = false;
    for (struct allocation *slab = arena.allocations; slab && !capture_any_open();
         slab = slab->next) {
        if (!slab->is_slab || !slab->has_lost_block || slab->block_size != request->size)
            continue;
        any = true;
        if (slab->context != request->context || slab->stream_pool != request->stream_pool ||
            slab_reuse_block(slab, stream_id, &request->address))
            continue;
        TRACE("alloc",
              "\"gpu\":%d,\"address\":%llu,\"size\":%zu,\"kind\":\"%s\",\"backing\":\"private\"",
              slab->device->ordinal, request->address, request->size,
              stream ? "stream_ordered" : "device");
        return CUDA_SUCCESS;
    }
    size_set_put(&freed_sizes, request->size, any || capture_any_open());
    return RESULT_NOT_OURS;
}
