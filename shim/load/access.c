#include "shim/load/access.h"

#include "shim/load/partial_page.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/extent.h"
#include "shim/space/readback.h"
#include "shim/space/tensors.h"
#include "shim/sync/process.h"

/* Out of line, so that a small copy saves no registers for it. */
__attribute__((noinline)) static void note_bulk_write(struct allocation *allocation, uint32_t first,
                                                      uint32_t last, bool is_copy) {
    for (uint32_t index = first; index <= last; index++)
        allocation_note_bulk_write(allocation, index, is_copy);
}

static void hear_write(struct span span) {
    if (UNLIKELY(tensors_are_listened_to()) && span.access != ACCESS_READ)
        tensors_hear(span.address, span.size, OBJECT_TOUCHED);
}

bool access_is_ready(struct span span) {
    struct allocation *allocation = allocation_at(span.address);
    if (!allocation || !span.size)
        return true;
    if (!allocation_holds(allocation, span.address, span.size))
        return false;
    if (span.access == ACCESS_READ)
        return !allocation->absent_pages;
    hear_write(span);
    const uint32_t first = page_index(allocation, span.address);
    const uint32_t last = page_index(allocation, span.address + span.size - 1);
    for (uint32_t index = first; index <= last; index++)
        if (allocation->pages[index].state < PAGE_MUTABLE) /* or a hole */
            return false;
    if (span.size >= SMALLEST_BULK_FILL)
        note_bulk_write(allocation, first, last, span.access == ACCESS_COPY);
    return true;
}

CUresult access_prepare_for(struct span span, bool recorded, struct terms terms) {
    struct allocation *allocation = allocation_at(span.address);
    if (!allocation || !span.size)
        return CUDA_SUCCESS;
    const struct block block = block_at(allocation, span.address);
    if (span.size == SPAN_TO_END)
        span.size = excess(block.base + block.size, span.address);
    /* The driver cannot tell: to it, the rest of the last page is memory like any other. */
    if (!allocation_holds(allocation, span.address, span.size))
        return CUDA_ERROR_INVALID_VALUE;
    hear_write(span);
    const uint32_t first = page_index(allocation, span.address);
    const uint32_t end = page_index(allocation, span.address + span.size - 1) + 1;
    if (span.access == ACCESS_READ) {
        CUresult result = partial_pages_complete(allocation, first, end, terms);
        return result ? result : backing_realise(allocation, first, end, FOR_WEIGHTS, terms);
    }
    CUresult result = recorded
                          ? backing_realise(allocation, first, end, FOR_USE, terms)
                          : backing_make_mutable(allocation, first, end, REASON_REWRITTEN, terms);
    for (uint32_t index = first; index < end && result == CUDA_SUCCESS; index++)
        if (page_is_writable(&allocation->pages[index])) {
            allocation_keep_private(allocation, index, REASON_REWRITTEN);
            if (span.size >= SMALLEST_BULK_FILL)
                allocation_note_bulk_write(allocation, index, span.access == ACCESS_COPY);
        }
    return result;
}

CUresult access_prepare(struct span span, struct terms terms) {
    return access_prepare_for(span, false, terms);
}

/* Comparing waits for the stream. A server must not pay that for an input that it sends again. */
bool rewrite_is_worth_comparing(const struct page *page) {
    return page->state == PAGE_UPLOADED &&
           (page->was_shared || page_is_absent(page) || process.loading);
}

static bool holds_already(const struct allocation *allocation, uint32_t index, struct piece piece,
                          const char *bytes, const struct page_facts *facts) {
    const struct page *page = &allocation->pages[index];
    if (facts && !digest_equal(facts->digest, page->digest))
        return false;
    /* A kernel may have changed a page that is not the pool's. */
    if (facts && (page->extent->state == EXTENT_SHARED || page->extent->state == EXTENT_HELD))
        return true;
    return !page_is_absent(page) &&
           readback_equals(allocation, page_address(allocation, index) + piece.offset, bytes,
                           piece.size);
}

bool rewrite_skip(struct allocation *allocation, uint32_t index, struct piece piece,
                  const char *bytes, const struct page_facts *facts) {
    if (!holds_already(allocation, index, piece, bytes, facts))
        return false;
    allocation->device->skipped_bytes += piece.size;
    process.progress++;
    /* A settle has passed over it while no tensor used it. */
    if (allocation->pages[index].reason == REASON_UNUSED)
        allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
    return true;
}
