#include "shim/load/match.h"

#include "shim/client/neighbours.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/taking.h"
#include "shim/sync/process.h"

static struct following following;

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

/* `found` has the pages that are best backed together with this one, unless *extent is set. */
static struct find_reply hold_in(const struct allocation *allocation, struct window window,
                                 uint32_t index, struct digest digest, struct found *found,
                                 struct extent **extent) {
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
    descriptor_hold_forks();
    struct find_reply reply = request_find(&request, digests, found);
    reply.first = found->first += start;
    reply.end = found->end += start;
    const CUresult result =
        reply.outcome <= FOUND_IDLE ? extent_import(found, extent) : CUDA_SUCCESS;
    descriptor_allow_forks();
    if (result != CUDA_SUCCESS)
        trouble_report_result("import memory from the keeper", result);
    if (*extent && reply.outcome == FOUND_SEALED && !extent_expect(*extent, digests)) {
        extent_destroy(*extent);
        *extent = NULL;
    }
    return reply;
}

/* Without room for a copy, waiting is all that can keep the weights on the card. */
static bool waits_for(const struct allocation *allocation, struct digest owner) {
    const bool copy_fits =
        device_has_room(allocation->device, pages_bytes(allocation->absent_pages));
    return neighbours_await_seal(&following, owner, process.activity.load_began, copy_fits);
}

/* Looks from the start of the page's cell, and across its end for bytes that lie shifted here. Sets
 * *extent to a held one, or else `found` to the pages to back. */
static CUresult hold_match(struct allocation *allocation, uint32_t index, struct digest digest,
                           struct found *found, struct extent **extent, struct terms terms) {
    const struct window needed = needed_with(allocation, index);
    const uint32_t first = MIN(cell_start(allocation, index), needed.first);
    const uint32_t end = MIN(needed.first + arena.cell_pages, allocation->pages[index].part->end);
    struct window open = open_around(allocation, index, (struct window){first, end});
    open.end = MIN(open.end, open.first + MAX_ITEMS);
    const struct find_reply reply = hold_in(allocation, open, index, digest, found, extent);
    found->end = MIN(found->end, cell_end(allocation, index));
    if (reply.outcome == FOUND_OFFERED && waits_for(allocation, reply.owner))
        return RESULT_OFFERED;
    following.since = 0;
    if (*extent && reply.outcome == FOUND_IDLE)
        *extent = taking_copy(allocation, *extent, &reply, terms);
    return CUDA_SUCCESS;
}

/* Leaves the page with a held extent that has its bytes, or else backed. */
static CUresult seek(struct allocation *allocation, uint32_t index, struct digest digest,
                     const void *bytes, struct terms terms) {
    struct extent *held = allocation->pages[index].extent, *better = NULL;
    struct found found;
    CUresult result = held ? backing_fetch_borrowed(allocation, held) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS && !(held && held->taken))
        result = hold_match(allocation, index, digest, &found, &better, terms);
    if (result != CUDA_SUCCESS)
        return result;
    if (better && better->end > allocation->page_count) /* a slab, whose next blocks are to come */
        allocation_resize(allocation, allocation->size, better->end);
    if (better)
        extent_hold(allocation, better, held);
    held = better ? better : held;
    if (better && digest_equal(better->expected[index - better->first], digest))
        return CUDA_SUCCESS;
    if ((result = match_missed()) != CUDA_SUCCESS)
        return result;
    if (held && held->taken)
        return taking_overwrite(allocation, held, index, bytes, digest);
    return backing_realise(allocation, held ? index : found.first,
                           held ? index + 1 : MIN(found.end, allocation->page_count), FOR_WEIGHTS,
                           terms);
}

static bool is_held_with(const struct page *page, uint32_t index, struct digest digest) {
    const struct extent *held = page->extent;
    return held && held->state == EXTENT_HELD &&
           digest_equal(held->expected[index - held->first], digest);
}

CUresult match_page(struct allocation *allocation, uint32_t index, struct page_facts facts,
                    const void *bytes, bool *matched, struct terms terms) {
    struct page *page = &allocation->pages[index];
    struct device *device = allocation->device;
    const uint64_t uploaded = device->uploaded_bytes;
    const CUresult result = is_held_with(page, index, facts.digest)
                                ? CUDA_SUCCESS
                                : seek(allocation, index, facts.digest, bytes, terms);
    *matched = result == CUDA_SUCCESS && is_held_with(page, index, facts.digest);
    if (!*matched)
        return result;
    const bool was_skipped = device->uploaded_bytes == uploaded;
    if (was_skipped)
        device->skipped_bytes +=
            page->page_buffer ? page->page_buffer->pieces.bytes : page_payload(allocation, index);
    if (page->state == PAGE_BLANK)
        allocation_apply(allocation, index, PAGE_GETS_UPLOAD);
    allocation_learn(allocation, index, facts);
    if (was_skipped)
        allocation_note_match(allocation, index);
    /* If mapping fails now, the next call that needs these pages tries again, and reports it. */
    if (!extent_count_match(page->extent) || backing_attach(allocation, page->extent))
        process.has_pages_to_flush = true;
    return CUDA_SUCCESS;
}
