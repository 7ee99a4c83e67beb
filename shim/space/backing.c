#include "shim/space/backing.h"

#include <stdlib.h>
#include <string.h>

#include "shim/space/contents.h"
#include "shim/space/detach.h"
#include "shim/space/usage.h"
#include "shim/sync/process.h"

/* Pages that the program has not been given yet are filled where they lie. Only the last extent of
 * a run of those waits for the stream, so the GPU clears one while the driver makes the next. */
enum novelty {
    IN_USE,
    NEW,
    NEW_WITH_MORE_TO_COME
};

static CUresult write_fills(const struct pieces *pieces, CUdeviceptr address, CUstream stream) {
    char *bytes = malloc(SMALLEST_BULK_FILL);
    CUresult result = bytes ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < pieces->count && result == CUDA_SUCCESS; i++) {
        const struct piece *fill = &pieces->items[i];
        piece_render(fill, bytes);
        result = driver.cuMemcpyHtoDAsync(address + fill->offset, bytes, fill->size, stream);
        CUresult waited = driver.cuStreamSynchronize(stream);
        result = result == CUDA_SUCCESS ? waited : result;
    }
    free(bytes);
    return result;
}

/* An absent page never spills, so without a buffer all its pieces are fills. */
static CUresult write_pieces(const struct page_buffer *page_buffer, CUdeviceptr address,
                             CUstream stream) {
    if (page_buffer->borrowed.count)
        return CUDA_ERROR_UNKNOWN;
    if (!page_buffer->bytes)
        return write_fills(&page_buffer->pieces, address, stream);
    pieces_complete(&page_buffer->pieces, page_buffer->bytes, (uint32_t)arena.page_size);
    return driver.cuMemcpyHtoDAsync(address, page_buffer->bytes, arena.page_size, stream);
}

/* Pages that have matched are in `held`: either `extent` itself, or mapped at the second scratch.
 */
static CUresult write_contents(const struct allocation *allocation, const struct extent *extent,
                               const struct extent *held, CUdeviceptr start, CUstream stream) {
    CUresult result =
        held ? CUDA_SUCCESS : driver.cuMemsetD8Async(start, 0, extent_bytes(extent), stream);
    for (uint32_t index = extent->first; index < extent->end && result == CUDA_SUCCESS; index++) {
        const struct page *page = &allocation->pages[index];
        const size_t offset = pages_bytes(index - extent->first);
        if (held && page->state != PAGE_UPLOADED)
            result = driver.cuMemsetD8Async(start + offset, 0, arena.page_size, stream);
        else if (held && held != extent)
            result = driver.cuMemcpyDtoDAsync(start + offset, arena_scratch(1) + offset,
                                              arena.page_size, stream);
        if (result == CUDA_SUCCESS && page->state == PAGE_PARTIAL)
            result = write_pieces(page->page_buffer, start + offset, stream);
    }
    return result;
}

/* The extent is mapped writable at `start`. */
static CUresult fill(const struct allocation *allocation, const struct extent *extent,
                     CUdeviceptr start, enum novelty novelty) {
    const struct extent *held = allocation->pages[extent->first].extent;
    const bool copies = held && held != extent;
    CUresult result =
        copies ? extent_map_aside(allocation, held, arena_scratch(1), false) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    OWN_STREAM_SCOPE(own);
    result = own_stream_open(&own, allocation->device);
    if (result == CUDA_SUCCESS)
        result = write_contents(allocation, extent, held, start, own.stream);
    if (result != CUDA_SUCCESS || held || novelty != NEW_WITH_MORE_TO_COME)
        result = own_stream_wait(&own, result);
    if (copies)
        vmm_unmap(arena_scratch(1), extent_bytes(held));
    return result;
}

static CUresult fill_and_map(const struct allocation *allocation, const struct extent *extent,
                             enum novelty novelty) {
    const bool is_new = novelty != IN_USE;
    if (extent->taken && extent->matched == extent->end - extent->first)
        return extent_map(allocation, extent, true);
    const CUdeviceptr start = is_new ? page_address(allocation, extent->first) : arena_scratch(0);
    CUresult result = is_new ? extent_map(allocation, extent, true)
                             : extent_map_aside(allocation, extent, start, true);
    if (result != CUDA_SUCCESS)
        return result;
    result = fill(allocation, extent, start, novelty);
    if (result != CUDA_SUCCESS || !is_new)
        vmm_unmap(start, extent_bytes(extent));
    return result != CUDA_SUCCESS || is_new ? result : extent_map(allocation, extent, true);
}

/* A slab has more while it holds an extent for blocks that may never come. */
static uint32_t pages_in_use(const struct allocation *allocation) {
    return (uint32_t)howmany(allocation->size, arena.page_size);
}

/* Its pages have no extent, or are those in use of one that is held. */
static CUresult put_in_place(struct allocation *allocation, struct extent *extent,
                             enum novelty novelty) {
    struct extent *held = allocation->pages[extent->first].extent;
    /* It is about to be written, and must match nothing more even if that fails half way. */
    if (held == extent)
        memset(held->expected, 0, (held->end - held->first) * sizeof *held->expected);
    const CUresult result = fill_and_map(allocation, extent, novelty);
    if (result != CUDA_SUCCESS)
        return result;
    if (held)
        allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
    if (held && held != extent) {
        const bool was_longer = held->end > extent->end;
        extent_remove(allocation, held);
        if (was_longer)
            allocation_resize(allocation, allocation->size, extent->end);
    }
    allocation->needs_trim |= extent->end > pages_in_use(allocation);
    extent_apply(extent, EXTENT_GETS_TAKE);
    extent->taken = false;
    extent_install(allocation, extent, true);
    for (uint32_t index = extent->first; index < extent->end; index++)
        if (allocation->pages[index].state == PAGE_PARTIAL)
            allocation->device->uploaded_bytes +=
                allocation->pages[index].page_buffer->pieces.bytes;
    allocation_note_mapped(allocation, extent->end - extent->first);
    process.progress++;
    return CUDA_SUCCESS;
}

static CUresult realise_run(struct pages run, enum novelty novelty, struct terms terms) {
    struct extent *extent = NULL;
    CUresult result = extent_create(run, false, &extent, terms);
    if (result == CUDA_SUCCESS && (result = put_in_place(run.allocation, extent, novelty)))
        extent_destroy(extent);
    return result;
}

CUresult backing_adopt_new(struct pages pages, vmm_handle handle) {
    struct extent *extent = extent_of_handle(pages, handle);
    if (!extent)
        return CUDA_ERROR_OUT_OF_MEMORY;
    extent->programs_handle = true;
    const CUresult result = put_in_place(pages.allocation, extent, NEW);
    if (result != CUDA_SUCCESS)
        free(extent);
    return result;
}

/* On a full card: if no other process has the held extent, it leaves the pool and becomes our
 * private memory, where a copy would not fit. */
static bool take_from_pool(struct extent *held) {
    uint8_t withdrawn = 0;
    request_withdraw(held->reference.keeper, &held->reference.extent, 1, false, &withdrawn);
    if (withdrawn)
        held->reference = (struct reference){0};
    return withdrawn;
}

static CUresult read_borrowed(struct page_buffer *page_buffer, const struct extent *held) {
    const struct allocation *allocation = page_buffer->allocation;
    const uint32_t place = page_buffer->index - held->first;
    if (!digest_equal(page_buffer->lender, held->expected[place]))
        return CUDA_ERROR_UNKNOWN;
    DEVICE_SCOPE(allocation->device);
    CUresult result = extent_map_aside(allocation, held, arena_scratch(0), false);
    if (result != CUDA_SUCCESS)
        return result;
    OWN_STREAM_SCOPE(own);
    result = own_stream_open(&own, allocation->device);
    for (uint32_t i = 0; i < page_buffer->borrowed.count && result == CUDA_SUCCESS; i++) {
        const struct piece *piece = &page_buffer->borrowed.items[i];
        result = driver.cuMemcpyDtoHAsync(page_buffer->bytes + piece->offset,
                                          arena_scratch(0) + pages_bytes(place) + piece->offset,
                                          piece->size, own.stream);
    }
    result = own_stream_wait(&own, result);
    vmm_unmap(arena_scratch(0), extent_bytes(held));
    if (result == CUDA_SUCCESS)
        pieces_finish(&page_buffer->borrowed);
    return result;
}

CUresult backing_fetch_borrowed(struct allocation *allocation, const struct extent *held) {
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = held->first; index < held->end && result == CUDA_SUCCESS; index++) {
        struct page_buffer *page_buffer = allocation->pages[index].page_buffer;
        if (page_buffer && page_buffer->borrowed.count)
            result = read_borrowed(page_buffer, held);
    }
    return result;
}

CUresult backing_attach(struct allocation *allocation, struct extent *held) {
    if (held->taken)
        return put_in_place(allocation, held, IN_USE);
    CUresult result = extent_map(allocation, held, false);
    if (result == CUDA_SUCCESS) {
        extent_note_attached(allocation, held);
        allocation_note_mapped(allocation, held->end - held->first);
    }
    return result;
}

static CUresult realise_held(struct allocation *allocation, struct extent *held,
                             struct terms terms) {
    if (held->matched == held->end - held->first && !backing_attach(allocation, held))
        return CUDA_SUCCESS;
    struct extent *copy = NULL;
    CUresult result = backing_fetch_borrowed(allocation, held);
    if (result != CUDA_SUCCESS || held->taken)
        return result ? result : put_in_place(allocation, held, IN_USE);
    const struct pages pages = {allocation, held->first, MIN(held->end, pages_in_use(allocation))};
    result = extent_create(pages, true, &copy, terms);
    if (result == CUDA_SUCCESS) {
        if ((result = put_in_place(allocation, copy, IN_USE)) != CUDA_SUCCESS)
            extent_destroy(copy);
        request_flush_releases();
        device_end_transient(allocation->device);
    }
    return result == CUDA_ERROR_OUT_OF_MEMORY && take_from_pool(held)
               ? put_in_place(allocation, held, IN_USE)
               : result;
}

static bool needs_extent(const struct page *page) {
    return !page->extent && !page_is_hole(page);
}

/* What the memory limit has yet to count, if these pages are backed. */
static size_t uncounted_bytes(const struct allocation *allocation, uint32_t first, uint32_t end) {
    uint32_t unbacked = 0;
    for (uint32_t index = first; index < end && allocation->provisional; index++)
        unbacked += needs_extent(&allocation->pages[index]);
    return pages_bytes(unbacked);
}

static CUresult realise(struct allocation *allocation, uint32_t first, uint32_t end,
                        enum purpose purpose, bool is_new, struct terms terms) {
    /* The absent pages of an IPC open are about to get the exporter's memory. */
    if (allocation->life == ALLOCATION_BUSY && allocation->absent_pages)
        return CUDA_ERROR_INVALID_VALUE;
    const size_t charge = purpose == FOR_USE && allocation->absent_pages
                              ? uncounted_bytes(allocation, first, end)
                              : 0;
    if (charge && charge > usage_headroom(allocation->device, COUNT_UNWRITTEN))
        return usage_refuse(allocation->device, charge);
    if (!allocation->absent_pages)
        return CUDA_SUCCESS;
    DEVICE_SCOPE(allocation->device);
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = first;
         index < MIN(end, allocation->page_count) && allocation->absent_pages && !result;) {
        struct extent *extent = allocation->pages[index].extent;
        uint32_t stop = extent ? extent->end : index + 1;
        if (needs_extent(&allocation->pages[index])) {
            while (stop < MIN(end, cell_end(allocation, index)) &&
                   needs_extent(&allocation->pages[stop]))
                stop++;
            const enum novelty if_new = stop < end ? NEW_WITH_MORE_TO_COME : NEW;
            result = realise_run((struct pages){allocation, index, stop}, is_new ? if_new : IN_USE,
                                 terms);
        } else if (extent && extent->state == EXTENT_HELD) {
            result = realise_held(allocation, extent, terms);
        }
        index = stop;
    }
    request_flush_releases();
    return result;
}

CUresult backing_realise(struct allocation *allocation, uint32_t first, uint32_t end,
                         enum purpose purpose, struct terms terms) {
    return realise(allocation, first, end, purpose, false, terms);
}

CUresult backing_realise_new(struct pages pages, enum purpose purpose, struct terms terms) {
    const CUresult result = realise(pages.allocation, pages.first, pages.end, purpose, true, terms);
    OWN_STREAM_SCOPE(own);
    /* The caller unmaps what was made, which may still be being cleared. */
    if (result != CUDA_SUCCESS && own_stream_open(&own, pages.allocation->device) == CUDA_SUCCESS)
        own_stream_wait(&own, result);
    return result;
}

CUresult backing_realise_all(struct allocation *allocation, struct terms terms) {
    if (!allocation->absent_pages)
        return CUDA_SUCCESS;
    return backing_realise(allocation, 0, allocation->page_count, FOR_USE, terms);
}

void backing_defer_again(struct allocation *allocation, struct extent *extent) {
    const uint32_t pages = extent->end - extent->first;
    if (vmm_unmap(page_address(allocation, extent->first), extent_bytes(extent)) != CUDA_SUCCESS)
        return;
    extent_install(allocation, extent, false);
    detach_spend(extent);
    allocation_note_unmapped(allocation, pages);
    allocation->deferred_again = true;
    process.has_pages_to_flush = true;
}

CUresult backing_make_mutable(struct allocation *allocation, uint32_t first, uint32_t end,
                              enum reason reason, struct terms terms) {
    CUresult result = backing_realise(allocation, first, end, FOR_USE, terms);
    end = MIN(end, allocation->page_count); /* a slab may have shrunk */
    if (result == CUDA_SUCCESS)
        result = detach_for_write(allocation, first, end, terms);
    for (uint32_t index = first; index < end && result == CUDA_SUCCESS; index++)
        allocation_keep_private(allocation, index, reason);
    return result;
}

CUresult backing_pin(struct allocation *allocation, struct terms terms) {
    CUresult result =
        backing_make_mutable(allocation, 0, allocation->page_count, REASON_PINNED, terms);
    allocation->pinned |= result == CUDA_SUCCESS;
    return result;
}
