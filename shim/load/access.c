#include "shim/load/access.h"

#include "shim/load/partial_page.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/tensors.h"

static struct span bounded(const struct allocation *allocation, struct span span) {
    const struct block block = block_at(allocation, span.address);
    if (span.size == SPAN_TO_END)
        span.size = excess(block.base + block.size, span.address);
    return span;
}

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
    span = bounded(allocation, span);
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
