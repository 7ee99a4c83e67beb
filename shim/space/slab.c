#include "shim/space/slab.h"

#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/detach.h"
#include "shim/space/move.h"
#include "shim/space/readback.h"
#include "shim/space/tensors.h"
#include "shim/sync/drain.h"

struct allocation *slab_create(struct device *device, CUcontext context, size_t block_size) {
    struct allocation *slab = allocation_create(device, context, CELL_SIZE);
    if (slab) {
        allocation_resize(slab, 0, 0);
        slab->is_slab = true;
        slab->whole.size = slab_size_hint(block_size);
        slab->block_size = (uint32_t)block_size;
        slab->bounds = BOUNDS_TENSORS;
    }
    return slab;
}

static uint32_t block_count(const struct allocation *slab) {
    return (uint32_t)howmany(slab->size, block_stride(slab->block_size));
}

static size_t end_of_block(const struct allocation *slab, uint32_t index) {
    return index * block_stride(slab->block_size) + slab->block_size;
}

bool slab_has_room(const struct allocation *slab) {
    return slab->life == ALLOCATION_LIVE && !slab->pinned && !slab->has_lost_block &&
           end_of_block(slab, block_count(slab)) <= CELL_SIZE;
}

size_t slab_next_bytes(const struct allocation *slab) {
    return excess(roundup(end_of_block(slab, block_count(slab)), arena.page_size),
                  pages_bytes(slab->page_count));
}

/* No two objects may start in one granule, so smaller blocks are an object together. */
static void update_object(struct allocation *slab, uint32_t index) {
    const size_t stride = block_stride(slab->block_size);
    const uint32_t together = (uint32_t)howmany(OBJECT_GRANULE, stride);
    const uint32_t first = index - index % together;
    const uint64_t offset = slab->base - arena.base + first * stride;
    const size_t last =
        bitmap_last(slab->live_blocks, first, MIN(first + together, MOST_BLOCKS) - 1);
    if (last == NO_BIT)
        objects_remove(arena.tensors, offset);
    else
        objects_add(
            arena.tensors,
            (struct object){.offset = offset, .size = end_of_block(slab, (uint32_t)last - first)});
}

/* A launch or a pause has made the last page count as whole, and the next block starts in it. */
static CUresult reopen_last_page(struct allocation *slab, struct terms terms) {
    const uint32_t index = page_index(slab, slab->base + slab->size);
    const uint32_t used = (uint32_t)(slab->size - pages_bytes(index));
    if (!used || !page_holds_weights(&slab->pages[index]))
        return CUDA_SUCCESS;
    CUresult result = backing_realise(slab, index, index + 1, FOR_WEIGHTS, terms);
    if (result == CUDA_SUCCESS)
        result = detach_for_write(slab, index, index + 1, terms);
    if (result == CUDA_SUCCESS)
        allocation_reopen_page(slab, index, used);
    return result;
}

CUresult slab_add_block(struct allocation *slab, CUdeviceptr *address, struct terms terms) {
    const size_t size = slab->size;
    const uint32_t pages = slab->page_count, index = block_count(slab);
    CUresult result = reopen_last_page(slab, terms);
    if (result != CUDA_SUCCESS)
        return result;
    allocation_resize(slab, end_of_block(slab, index),
                      pages + (uint32_t)(slab_next_bytes(slab) >> arena.page_shift));
    if (!slab->provisional)
        result = backing_realise_new((struct pages){slab, pages, slab->page_count}, FOR_USE, terms);
    if (result != CUDA_SUCCESS) {
        allocation_resize(slab, size, pages);
        return result;
    }
    bitmap_put(slab->live_blocks, index, true);
    update_object(slab, index);
    process.epoch++;
    *address = slab->base + index * block_stride(slab->block_size);
    return CUDA_SUCCESS;
}

bool slab_awaits_fence(const struct allocation *slab, uint64_t stream) {
    return slab->freed_in && (slab->freed_in == ANY_STREAM || slab->freed_in != stream) &&
           !fence_has_passed(slab->freed_before_fence);
}

bool slab_free_block(struct allocation *slab, struct block block, uint64_t stream) {
    if (fence_has_passed(slab->freed_before_fence))
        slab->freed_in = 0;
    slab->freed_before_fence = fence_next();
    bitmap_put(slab->live_blocks, block.index, false);
    update_object(slab, block.index);
    slab->has_lost_block = true;
    slab->needs_trim = !slab->pinned;
    slab->frees_under_way += !stream;
    if (stream)
        slab->freed_in = slab->freed_in && slab->freed_in != stream ? ANY_STREAM : stream;
    allocation_note_offers_due(slab);
    activity_trial(&process.activity, clock_now());
    return bitmap_last(slab->live_blocks, 0, MOST_BLOCKS - 1) != NO_BIT;
}

static bool is_left_over(const struct allocation *slab, uint32_t index) {
    const struct page *page = &slab->pages[index];
    return page_is_mapped(page) && !extent_has_excluded_page(slab, page->extent) &&
           page_is_unused(slab, index);
}

/* The first mapped pages from `index` on that no block uses any more, within one extent. */
static struct pages next_gap(struct allocation *slab, uint32_t index) {
    while (index < slab->page_count && !is_left_over(slab, index))
        index++;
    struct pages gap = {slab, index, index};
    while (index < slab->page_count && gap.end < slab->pages[index].extent->end &&
           is_left_over(slab, gap.end))
        gap.end++;
    return gap;
}

bool slab_has_gap(struct allocation *slab) {
    return slab->needs_trim && pages_size(next_gap(slab, 0));
}

void slab_note_idle(struct allocation *slab, bool waited) {
    slab->frees_under_way--;
    /* The free has not waited for a peer's kernels. */
    if (!waited || slab->device->vmm.peers)
        slab->freed_in = ANY_STREAM;
    if (slab->frees_under_way || slab->freed_in || slab->pinned)
        return;
    for (struct pages gap = next_gap(slab, 0); pages_size(gap); gap = next_gap(slab, gap.end))
        if (pages_are_one_extent(gap))
            slab_release_gap(gap, terms_until(0));
}

bool slab_reuse_block(struct allocation *slab, uint64_t stream, CUdeviceptr *address,
                      uint64_t *withheld) {
    if (slab->life != ALLOCATION_LIVE || slab->pinned || slab->frees_under_way)
        return false;
    const bool awaits_fence = slab_awaits_fence(slab, stream);
    for (uint32_t index = 0; index < block_count(slab); index++) {
        const CUdeviceptr start = slab->base + index * block_stride(slab->block_size);
        const uint32_t first = page_index(slab, start),
                       end = page_index(slab, start + slab->block_size - 1) + 1;
        bool is_free = bitmap_last(slab->live_blocks, index, index) == NO_BIT;
        /* A shared page would need a copy and a drain, which an allocation must not wait for. */
        for (uint32_t page = first; page < end && is_free; page++)
            is_free = page_is_writable(&slab->pages[page]) && !slab->pages[page].excluded;
        if (is_free && awaits_fence)
            *withheld += slab->block_size;
        if (!is_free || awaits_fence)
            continue;
        for (uint32_t page = first; page < end; page++)
            allocation_keep_private(slab, page, REASON_REUSED);
        bitmap_put(slab->live_blocks, index, true);
        update_object(slab, index);
        slab->reuses++;
        process.epoch++;
        *address = start;
        return true;
    }
    return false;
}

bool slab_find_gap(struct allocation *slab, struct pages *gap) {
    for (*gap = next_gap(slab, 0); pages_size(*gap);) {
        if (pages_are_one_extent(*gap))
            return true;
        const struct extent *extent = slab->pages[gap->first].extent;
        detach_withdraw((struct detachment){slab, gap->first, gap->end, NULL});
        if (extent->state != EXTENT_SHARED) {
            allocation_note_settle(slab, SETTLE_SEES_CHANGE);
            return true;
        }
        /* An extent that others use is not worth a copy of what is left of it. */
        *gap = next_gap(slab, extent->end);
    }
    slab->needs_trim = false;
    return false;
}

CUresult slab_release_gap(struct pages gap, struct terms terms) {
    struct allocation *slab = gap.allocation;
    DEVICE_SCOPE(slab->device);
    const CUresult result = pages_are_one_extent(gap) ? CUDA_SUCCESS : move_to_copy(gap, terms);
    if (result != CUDA_SUCCESS) {
        slab->needs_trim &= result == RESULT_BUSY;
        return result;
    }
    readback_await(gap);
    slab->has_lost_block = true; /* so that no new one comes to lie in the hole */
    extent_remove(slab, slab->pages[gap.first].extent);
    for (uint32_t index = gap.first; index < gap.end; index++)
        allocation_apply(slab, index, PAGE_GETS_HOLE);
    request_flush_releases();
    return CUDA_SUCCESS;
}

void slab_forget_holes(struct allocation *allocation) {
    for (uint32_t index = 0; allocation->is_slab && index < allocation->page_count; index++)
        if (page_is_hole(&allocation->pages[index])) {
            allocation_apply(allocation, index, PAGE_GETS_PART);
            allocation_note_unmapped(allocation, 1);
        }
}
