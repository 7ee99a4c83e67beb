#include "shim/calls/memory/blocks.h"

#include "shim/space/release.h"
#include "shim/space/usage.h"
#include "shim/sync/drain.h"

struct size_set freed_sizes;

static struct allocation *slab_with_room(const struct request *request) {
    struct allocation *slab = allocation_at(request->series->slab);
    return slab && slab->is_slab && slab->block_size == request->size &&
                   slab->context == request->context && slab->stream_pool == request->stream_pool &&
                   slab_has_room(slab)
               ? slab
               : NULL;
}

static bool is_affordable(uint64_t waste) {
    return waste * SLAB_WASTE_SHARE <= arena.allocated_bytes;
}

/* A series can lose its slab again and again: to a free, an export or another GPU. */
static bool can_afford_another(void) {
    uint64_t waste = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->is_slab && size_is_packed(next->block_size))
            waste += roundup(next->size, arena.page_size) - next->size;
    return is_affordable(waste);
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
    terms.has_fallback = true;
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
    request->is_predicted = slab->predicted_parts;
    request_note_created(request, slab);
    return CUDA_SUCCESS;
}

CUresult block_create(struct request *request) {
    return !capture_any_open() && slow_path(NULL, add_block, request) == CUDA_SUCCESS
               ? CUDA_SUCCESS
               : RESULT_NOT_OURS;
}

/* ANY_STREAM if the driver does not tell. */
static uint64_t id_of_stream(CUstream stream) {
    unsigned long long id = 0;
    return stream && driver.cuStreamGetId && driver.cuStreamGetId(stream, &id) == CUDA_SUCCESS
               ? id + 1
               : ANY_STREAM;
}

static bool reuse(struct request *request, uint64_t stream, uint64_t *withheld) {
    bool any = false;
    for (struct allocation *slab = arena.allocations; slab && !capture_any_open();
         slab = slab->next) {
        if (!slab->is_slab || !slab->has_lost_block || slab->block_size != request->size)
            continue;
        any = true;
        if (slab->context == request->context && slab->stream_pool == request->stream_pool &&
            slab_reuse_block(slab, stream, &request->address, withheld)) {
            request_trace(request, false);
            return true;
        }
    }
    size_set_put(&freed_sizes, request->size, any || capture_any_open());
    return false;
}

/* After a fence, freed blocks serve any stream. But one that a kernel holds up delays captures and
 * frees, so it has to be worth that. It is waited for only where the driver has no room. */
bool block_reuse(struct request *request, CUstream stream) {
    if (!size_set_has(&freed_sizes, request->size))
        return false;
    DRIVER_LOCK_SCOPE;
    const uint64_t stream_id = stream ? id_of_stream(stream) : 0;
    for (int fences = 0;; fences++) {
        uint64_t withheld = 0;
        if (reuse(request, stream_id, &withheld))
            return true;
        /* The first may have been running since before the free. */
        if (!withheld || fences == 2)
            return false;
        const bool fits = request->size <= usage_headroom(request->device, SPARE_UNWRITTEN) &&
                          device_has_room(request->device, roundup(request->size, arena.page_size));
        if (!fits || !is_affordable(withheld))
            fence_begin();
        UNLOCKED_SCOPE;
        if (fits || !fence_await_recent())
            return false;
    }
}

/* A slab's blocks may have been freed in different streams, so no one event tells when it can go.
 */
CUresult block_free(struct allocation *slab, struct block block, CUstream stream) {
    const bool waits = !stream && !slab->stream_pool;
    const uint64_t serial = slab->serial;
    TRACE("free", "\"address\":%llu", block.base);
    if (!slab_free_block(slab, block, waits ? 0 : id_of_stream(stream))) {
        if (waits)
            return release_when_idle(slab);
        release_later(slab);
        return CUDA_SUCCESS;
    }
    size_set_put(&freed_sizes, block.size, true);
    if (!waits)
        return CUDA_SUCCESS;
    const CUresult result = release_await_idle(slab->device);
    if (slab->serial == serial && slab->life == ALLOCATION_LIVE)
        slab_note_idle(slab, result == CUDA_SUCCESS);
    return result == RESULT_BUSY ? CUDA_SUCCESS : result;
}
