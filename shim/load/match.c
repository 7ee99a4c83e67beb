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
    return !page->extent || page->extent == held;
}

/* Any extent that replaces `held` has to account for the pages that matched it. */
static struct find_request describe(const struct allocation *allocation, uint32_t index,
                                    struct digest digest, struct digest *digests) {
    const struct extent *held = allocation->pages[index].extent;
    uint32_t first = index, end = index + 1;
    while (first > cell_start(allocation, index) && is_open(&allocation->pages[first - 1], held))
        first--;
    while (end < cell_end(allocation, index) && is_open(&allocation->pages[end], held))
        end++;
    const uint32_t start = part_at(allocation, index).first, anchor = index - start;
    struct find_request request = {allocation_place(allocation, first, end), anchor, anchor + 1,
                                   anchor};
    for (uint32_t other = first; other < end; other++) {
        const struct page *page = &allocation->pages[other];
        digests[other - first] = page->state == PAGE_UPLOADED ? page->digest : (struct digest){0};
        if (page->state == PAGE_UPLOADED) {
            request.need_first = MIN(request.need_first, other - start);
            request.need_end = MAX(request.need_end, other - start + 1);
        }
    }
    digests[index - first] = digest;
    return request;
}

/* Without a match, `found` has the pages that are best backed together with this one. */
static struct extent *hold_match(const struct allocation *allocation, uint32_t index,
                                 struct digest digest, struct found *found) {
    struct digest digests[MAX_ITEMS];
    struct find_request request = describe(allocation, index, digest, digests);
    struct extent *extent = NULL;
    descriptor_hold_forks();
    const bool in_pool = request_find(&request, digests, found);
    found->first += part_at(allocation, index).first;
    found->end += part_at(allocation, index).first;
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

CUresult match_page(struct allocation *allocation, uint32_t index, struct page_facts facts,
                    bool *matched, int64_t deadline) {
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
            uint32_t first = held ? index : found.first, end = held ? index + 1 : found.end;
            return result ? result : backing_realise(allocation, first, end, FOR_WEIGHTS, deadline);
        }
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
        process.has_open_pages = true;
    return CUDA_SUCCESS;
}
