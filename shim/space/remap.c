#include "shim/space/remap.h"

#include <utlist.h>

#include "shim/sync/drain.h"
#include "shim/sync/process.h"

/* The old handles are still ours, so a hole is only ever a failure of the driver to map them. */
void remap_restore(const struct allocation *allocation, uint32_t first, uint32_t end) {
    for (uint32_t index = first; index < end; index = allocation->pages[index].extent->end) {
        const struct extent *extent = allocation->pages[index].extent;
        CUresult result = CUDA_ERROR_UNKNOWN;
        for (int attempt = 0; result != CUDA_SUCCESS && attempt < RESTORE_ATTEMPTS; attempt++) {
            if (attempt)
                clock_sleep(RESTORE_INTERVAL);
            result = extent_map(allocation, extent, page_address(allocation, index),
                                extent->state == EXTENT_PRIVATE);
        }
        if (result != CUDA_SUCCESS)
            log_warn("the driver will not map memory at %#llx again (%s), so using it will fail",
                     page_address(allocation, index), driver_error_name(result));
    }
}

static CUresult add_fresh(struct exchange *exchange, uint32_t first, uint32_t end,
                          int64_t deadline) {
    if (first == end)
        return CUDA_SUCCESS;
    struct extent *extent = NULL;
    const CUresult result = extent_create_copy(exchange->allocation, first, end,
                                               !exchange->copies_on, &extent, deadline);
    if (result != CUDA_SUCCESS)
        return result;
    exchange->copies_on = exchange->allocation->device;
    exchange->fresh[exchange->count++] = extent;
    return CUDA_SUCCESS;
}

CUresult remap_prepare_copy(struct exchange *exchange, struct allocation *allocation,
                            uint32_t first, uint32_t end, int64_t deadline) {
    const uint32_t old_first = allocation->pages[first].extent->first;
    const uint32_t old_end = allocation->pages[end - 1].extent->end;
    *exchange = (struct exchange){.allocation = allocation};
    CUresult result = add_fresh(exchange, old_first, first, deadline);
    if (result == CUDA_SUCCESS)
        result = add_fresh(exchange, first, end, deadline);
    for (uint32_t from = end, next = end + 1; next <= old_end && result == CUDA_SUCCESS; next++)
        if (next == old_end ||
            (allocation->pages[next].follows_cut && exchange->count + 1 < MOST_FRESH_EXTENTS)) {
            result = add_fresh(exchange, from, next, deadline);
            from = next;
        }
    return result;
}

struct exchange remap_prepare_attach(struct allocation *allocation, struct extent *held) {
    return (struct exchange){.allocation = allocation, .fresh = {held}, .count = 1};
}

static CUresult copy_to_scratch(const struct device *device, CUdeviceptr from, size_t size) {
    OWN_STREAM_SCOPE(own);
    const CUresult result = own_stream_open(&own, device);
    if (result != CUDA_SUCCESS)
        return result;
    return own_stream_wait(&own, driver.cuMemcpyDtoDAsync(arena.base, from, size, own.stream));
}

/* One at a time, since together they can be longer than the scratch cell. */
static CUresult fill_fresh(const struct exchange *exchange) {
    const struct allocation *allocation = exchange->allocation;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < exchange->count && result == CUDA_SUCCESS; i++) {
        const struct extent *fresh = exchange->fresh[i];
        result = extent_map(allocation, fresh, arena.base, true);
        if (result != CUDA_SUCCESS)
            break;
        result = copy_to_scratch(allocation->device, page_address(allocation, fresh->first),
                                 extent_bytes(fresh));
        vmm_unmap(arena.base, extent_bytes(fresh));
    }
    return result;
}

CUresult remap_fill(struct allocation *allocation, struct extent *fresh) {
    return fill_fresh(&(struct exchange){.allocation = allocation, .fresh = {fresh}, .count = 1});
}

static CUresult swap_mappings(const struct exchange *exchange, uint32_t first, uint32_t end) {
    const struct allocation *allocation = exchange->allocation;
    CUresult result = vmm_unmap(page_address(allocation, first), pages_bytes(end - first));
    for (size_t i = 0; i < exchange->count && result == CUDA_SUCCESS; i++) {
        const struct extent *fresh = exchange->fresh[i];
        result = extent_map(allocation, fresh, page_address(allocation, fresh->first),
                            fresh->state == EXTENT_PRIVATE);
        if (result == CUDA_SUCCESS)
            continue;
        if (i > 0)
            vmm_unmap(page_address(allocation, first), pages_bytes(fresh->first - first));
        remap_restore(allocation, first, end);
    }
    return result;
}

CUresult remap_apply(struct exchange *exchange) {
    struct allocation *allocation = exchange->allocation;
    const uint32_t first = exchange->fresh[0]->first,
                   end = exchange->fresh[exchange->count - 1]->end;
    CUresult result = exchange->copies_on ? fill_fresh(exchange) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = swap_mappings(exchange, first, end);
    if (result != CUDA_SUCCESS)
        return result;
    for (uint32_t index = first; index < end; index = allocation->pages[index].extent->end)
        LL_PREPEND2(exchange->spent, allocation->pages[index].extent, next_spent);
    while (exchange->count) {
        struct extent *fresh = exchange->fresh[--exchange->count];
        extent_install(allocation, fresh, true);
        if (fresh->state == EXTENT_HELD)
            extent_note_attached(allocation, fresh);
    }
    return CUDA_SUCCESS;
}

void remap_finish(struct exchange *exchange) {
    while (exchange->count)
        extent_destroy(exchange->fresh[--exchange->count]);
    for (struct extent *spent = exchange->spent, *next = NULL; spent; spent = next) {
        next = spent->next_spent;
        extent_destroy(spent);
    }
    if (exchange->copies_on) {
        request_flush_releases();
        device_end_transient(exchange->copies_on);
    }
    *exchange = (struct exchange){0};
}

/* `result` is that of preparing it. */
static CUresult drain_and_apply(struct exchange *exchange, CUresult result) {
    if (result == CUDA_SUCCESS) {
        DRAIN_SCOPE(drained);
        result = drained == CUDA_SUCCESS ? remap_apply(exchange) : drained;
    }
    remap_finish(exchange);
    return result;
}

CUresult remap_to_copy(struct allocation *allocation, uint32_t first, uint32_t end,
                       int64_t deadline) {
    struct exchange exchange;
    return drain_and_apply(&exchange,
                           remap_prepare_copy(&exchange, allocation, first, end, deadline));
}

CUresult remap_to_like(struct allocation *allocation, uint32_t first, uint32_t end,
                       int64_t deadline) {
    struct exchange exchange = {.allocation = allocation};
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = first; index < end && result == CUDA_SUCCESS;
         index = allocation->pages[index].extent->end)
        result = add_fresh(&exchange, index, allocation->pages[index].extent->end, deadline);
    return exchange.count ? drain_and_apply(&exchange, result) : result;
}

static CUresult protect(const struct allocation *allocation, const struct extent *extent,
                        bool writable) {
    process.usage_version++;
    return vmm_protect(&allocation->device->vmm, page_address(allocation, extent->first),
                       extent_bytes(extent), writable);
}

CUresult remap_seal(struct allocation *allocation, struct extent *extent) {
    /* First, because a failure may leave it read-only for some devices. */
    extent_apply(extent, EXTENT_GETS_SEAL);
    CUresult result = protect(allocation, extent, false);
    if (result != CUDA_SUCCESS)
        remap_unseal(allocation, extent);
    return result;
}

CUresult remap_unseal(struct allocation *allocation, struct extent *extent) {
    CUresult result = protect(allocation, extent, true);
    if (result == CUDA_SUCCESS)
        extent_apply(extent, EXTENT_GETS_UNSEAL);
    return result;
}
