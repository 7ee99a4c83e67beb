#include "shim/load/match.h"

#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"

CUresult match_missed(void) {
    if (!settings.strict || settings.mode != MODE_READ || !process.loading)
        return CUDA_SUCCESS;
    trouble_report(&(struct failure){"the pool has no match for these weights"});
    return CUDA_ERROR_NOT_PERMITTED;
}

static bool is_open(const struct page *page, const struct extent *held) {
    return page->extent ? page->extent == held : !page_is_hole(page);
}

struct window {
    uint32_t first, end;
};

/* Any extent that replaces the held one has to account for the pages that matched it. */
static struct window needed_with(const struct allocation *allocation, uint32_t index) {
    const struct extent *held = allocation->pages[index].extent;
    struct window needed = {index, index + 1};
    for (uint32_t other = held ? held->first : 0; held && other < held->end; other++)
        if (allocation->pages[other].state == PAGE_UPLOADED)
            needed = (struct window){MIN(needed.first, other), MAX(needed.end, other + 1)};
    return needed;
}

static struct window open_around(const struct allocation *allocation, uint32_t index,
                                 struct window bounds) {
    const struct extent *held = allocation->pages[index].extent;
    struct window open = {index, index + 1};
    while (open.first > bounds.first && is_open(&allocation->pages[open.first - 1], held))
        open.first--;
    while (open.end < bounds.end && is_open(&allocation->pages[open.end], held))
        open.end++;
    return open;
}

/* Without a match, `found` has the pages that are best backed together with this one. */
static struct extent *hold_in(const struct allocation *allocation, struct window window,
                              uint32_t index, struct digest digest, struct found *found) {
    struct digest digests[MAX_ITEMS];
    for (uint32_t other = window.first; other < window.end; other++) {
        const struct page *page = &allocation->pages[other];
        digests[other - window.first] =
            page->state == PAGE_UPLOADED ? page->digest : (struct digest){0};
    }
    digests[index - window.first] = digest;
    const struct place place = allocation_place(allocation, window.first, window.end);
    const uint32_t start = window.first - place.first;
    const struct window needed = needed_with(allocation, index);
    const struct find_request request = {place, needed.first - start, needed.end - start,
                                         index - start};
    struct extent *extent = NULL;
    descriptor_hold_forks();
    const bool in_pool = request_find(&request, digests, found);
    found->first += start;
    found->end += start;
    CUresult result = in_pool ? extent_import(found, &extent) : CUDA_SUCCESS;
    descriptor_allow_forks();
    if (result != CUDA_SUCCESS)
        trouble_report_result("import memory from the keeper", result);
    if (extent && !extent_expect(extent, digests)) {
        extent_destroy(extent);
        return NULL;
    }
    return extent;
}

/* Looks from the start of the page's cell, and across its end for bytes that lie shifted here. */
static struct extent *hold_match(const struct allocation *allocation, uint32_t index,
                                 struct digest digest, struct found *found) {
    const struct window needed = needed_with(allocation, index);
    const uint32_t first = MIN(cell_start(allocation, index), needed.first);
    const uint32_t end = MIN(needed.first + arena.cell_pages, allocation->pages[index].part->end);
    struct window open = open_around(allocation, index, (struct window){first, end});
    open.end = MIN(open.end, open.first + MAX_ITEMS);
    struct extent *extent = hold_in(allocation, open, index, digest, found);
    found->end = MIN(found->end, cell_end(allocation, index));
    return extent;
}

CUresult match_page(struct allocation *allocation, uint32_t index, struct page_facts facts,
                    bool *matched, struct terms terms) {
    struct page *page = &allocation->pages[index];
    struct extent *held = page->extent;
    *matched = held && digest_equal(held->expected[index - held->first], facts.digest);
    if (!*matched) {
        const CUresult fetched = held ? backing_fetch_borrowed(allocation, held) : CUDA_SUCCESS;
        if (fetched != CUDA_SUCCESS)
            return fetched;
        struct found found;
        struct extent *better = hold_match(allocation, index, facts.digest, &found);
        if (!better) {
            CUresult result = match_missed();
            const uint32_t first = held ? index : found.first;
            const uint32_t end = held ? index + 1 : MIN(found.end, allocation->page_count);
            return result ? result : backing_realise(allocation, first, end, FOR_WEIGHTS, terms);
        }
        if (better->end > allocation->page_count) /* a slab, whose next blocks are to come */
            allocation_resize(allocation, allocation->size, better->end);
        extent_hold(allocation, better, held);
        held = better;
        *matched = true;
    }
    allocation->device->skipped_bytes +=
        page->page_buffer ? page->page_buffer->pieces.bytes : page_payload(allocation, index);
    if (page->state == PAGE_BLANK)
        allocation_apply(allocation, index, PAGE_GETS_UPLOAD);
    allocation_learn(allocation, index, facts);
    /* If mapping fails now, the next call that needs these pages tries again, and reports it. */
    if (!extent_count_match(held) || backing_attach(allocation, held))
        process.has_pages_to_flush = true;
    return CUDA_SUCCESS;
}
