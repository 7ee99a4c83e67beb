#include "shim/load/rewrite.h"

#include "shim/space/extent.h"
#include "shim/space/readback.h"
#include "shim/sync/process.h"

/* Comparing waits for the stream. A server must not pay that for an input that it sends again. */
bool rewrite_is_worth_comparing(const struct page *page) {
    return page->state == PAGE_UPLOADED &&
           (page->was_shared || page_is_absent(page) || process.loading);
}

static bool holds(const struct allocation *allocation, uint32_t index, struct piece piece,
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
    if (!holds(allocation, index, piece, bytes, facts))
        return false;
    allocation->device->skipped_bytes += piece.size;
    process.progress++;
    /* A settle has passed over it while no tensor used it. */
    if (allocation->pages[index].reason == REASON_UNUSED)
        allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
    return true;
}
