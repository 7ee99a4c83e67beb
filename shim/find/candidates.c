#include "shim/find/candidates.h"

#include "shim/space/contents.h"
#include "shim/space/extent.h"
#include "shim/space/readback.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

struct table candidates;

static uint64_t surveys;

void candidate_apply(struct candidate *candidate, enum watch_event event) {
    candidate->watch = watch_after(candidate->watch, event);
    if (!watch_wants_look(candidate->watch))
        candidate->fence = 0;
}

struct object candidate_tensor(const struct candidate *candidate) {
    const struct allocation *allocation = candidate->allocation;
    if (arena_owner(candidate->first) != allocation || allocation->life != ALLOCATION_LIVE ||
        !tensors_are_known(allocation))
        return (struct object){0};
    const struct object tensor = tensor_at(allocation, candidate->first);
    const bool is_same =
        tensor.notes & OBJECT_SEEN && tensor.size == candidate->end - candidate->first;
    return is_same ? tensor : (struct object){0};
}

static uint32_t candidate_first_page(const struct candidate *candidate) {
    return page_index(candidate->allocation, candidate->first);
}

static uint32_t candidate_end_page(const struct candidate *candidate) {
    return page_index(candidate->allocation, candidate->end - 1) + 1;
}

/* Whether every byte of the page belongs to a candidate that passes the test, or with NULL to any.
 * A gap would hold other leftovers in each process, and could go to an activation. */
static bool page_is_filled_by(const struct allocation *allocation, uint32_t index,
                              bool (*test)(const struct candidate *)) {
    const CUdeviceptr start = page_address(allocation, index);
    for (CUdeviceptr end = start + page_payload(allocation, index); end > start;) {
        const struct object tensor = tensor_at(allocation, end - 1);
        end = arena.base + tensor.offset;
        const struct candidate *candidate =
            tensor.notes & OBJECT_SEEN ? table_find(&candidates, &end, sizeof end) : NULL;
        if (!candidate || (test && !test(candidate)))
            return false;
    }
    return true;
}

/* Whether it is private, and only finding weights there would change that. */
static bool page_is_claimable(const struct allocation *allocation, uint32_t index) {
    const struct page *page = &allocation->pages[index];
    const bool is_left_over = page_reason(page) == REASON_SMALL && !page_was_found(page);
    return page_is_writable(page) && (!page_holds_weights(page) || is_left_over) &&
           !page->excluded && !page_has_escaped(allocation, index) && !allocation->pinned;
}

static void count_pages(struct candidate *candidate) {
    const struct allocation *allocation = candidate->allocation;
    const uint32_t first = candidate_first_page(candidate), end = candidate_end_page(candidate);
    uint32_t weights = 0, found = 0;
    candidate->open_pages = 0;
    for (uint32_t index = first; index < end; index++) {
        const bool is_inner = index > first && index + 1 < end;
        weights += page_holds_weights(&allocation->pages[index]);
        found += page_was_found(&allocation->pages[index]);
        candidate->open_pages += page_is_claimable(allocation, index) &&
                                 (is_inner || page_is_filled_by(allocation, index, NULL));
    }
    /* While it is listened to, the write itself is heard. */
    if (found < candidate->found_pages && !watch_is_on(candidate->watch))
        candidate_apply(candidate, WATCH_IS_TOUCHED);
    else if (weights < candidate->weight_pages)
        candidate_apply(candidate, WATCH_LOSES_WEIGHTS);
    candidate->weight_pages = weights;
    candidate->found_pages = found;
}

/* Returns whether it is a new candidate. */
static bool meet(struct allocation *allocation, struct object tensor) {
    const CUdeviceptr first = arena.base + tensor.offset;
    if (!(tensor.notes & OBJECT_SEEN)) {
        objects_note(arena.tensors, tensor, OBJECT_SEEN);
        return false;
    }
    struct candidate *candidate =
        table_obtain(&candidates, &first, sizeof first, sizeof *candidate);
    if (!candidate)
        return false;
    const bool is_new =
        candidate->allocation != allocation || candidate->end != first + tensor.size;
    if (is_new)
        *candidate = (struct candidate){.node = candidate->node,
                                        .first = first,
                                        .end = first + tensor.size,
                                        .allocation = allocation};
    candidate->survey = surveys;
    return is_new;
}

void candidates_survey(void) {
    static uint64_t counted_version;
    bool changed = counted_version != process.usage_version;
    counted_version = process.usage_version;
    surveys++;
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        if (next->life != ALLOCATION_LIVE || next->opened || !tensors_are_known(next))
            continue;
        for (struct object tensor = tensor_last(next, next->base + next->size - 1); tensor.size;
             tensor = tensor_last(next, arena.base + tensor.offset - 1))
            changed |= meet(next, tensor);
    }
    for (struct candidate *gone = table_first(&candidates), *next = NULL; gone; gone = next) {
        next = table_next(gone);
        if (gone->survey != surveys) {
            table_delete(&candidates, gone);
            changed = true;
        }
    }
    if (changed)
        EACH_CANDIDATE (candidate)
            count_pages(candidate);
}

/* The tensor's part of one of its pages. */
static struct reach part_in(const struct candidate *candidate, uint32_t index) {
    return (struct reach){MAX(candidate->first, page_address(candidate->allocation, index)),
                          MIN(candidate->end, page_address(candidate->allocation, index + 1)),
                          true};
}

static bool is_shared_with_neighbour(const struct candidate *candidate, uint32_t index) {
    const struct reach part = part_in(candidate, index);
    return part.end - part.first < page_payload(candidate->allocation, index);
}

static bool is_read_back(const struct candidate *candidate, uint32_t index) {
    return is_shared_with_neighbour(candidate, index) &&
           !candidate->by_page[index != candidate_first_page(candidate)];
}

static bool looks_like_weights(const struct candidate *candidate) {
    return watch_was_read(candidate->watch);
}

/* A part of a page has to cross the bus, so that is kept for neighbours that may well change. */
static void choose_ends(struct candidate *candidate) {
    const uint32_t ends[] = {candidate_first_page(candidate), candidate_end_page(candidate) - 1};
    for (size_t i = 0; i < LENGTH(ends); i++)
        candidate->by_page[i] =
            !candidate->watch.setbacks && is_shared_with_neighbour(candidate, ends[i]) &&
            page_is_filled_by(candidate->allocation, ends[i], looks_like_weights);
}

static bool may_be_read(const struct page *page) {
    return page_is_mapped(page) && !page->excluded;
}

static bool digest_part(const struct candidate *candidate, uint32_t index, struct digest *sum,
                        struct looking_work *work) {
    const struct reach part = part_in(candidate, index);
    struct digest digest = {0};
    work->digested_bytes += part.end - part.first;
    const CUresult result =
        readback_digest_part(candidate->allocation, part.first, part.end - part.first, &digest);
    *sum = digest_extend(*sum, &digest, sizeof digest);
    return result == CUDA_SUCCESS;
}

/* Digests pages from *next on, and advances *next. Fails on a page that holds one repeated value:
 * weights fill their tensor, and a cache has room to spare. */
static bool digest_some(const struct candidate *candidate, uint32_t *next, struct digest *sum,
                        struct looking_work *work) {
    const struct allocation *allocation = candidate->allocation;
    if (!may_be_read(&allocation->pages[*next]))
        return false;
    if (is_read_back(candidate, *next))
        return digest_part(candidate, (*next)++, sum, work);
    CUdeviceptr addresses[MAX_ITEMS] = {0};
    struct page_facts facts[MAX_ITEMS];
    uint32_t count = 0;
    while (*next < candidate_end_page(candidate) &&
           count < readback_batch_pages(allocation->device) &&
           may_be_read(&allocation->pages[*next]) && !is_read_back(candidate, *next))
        addresses[count++] = page_address(allocation, (*next)++);
    work->digested_bytes += pages_bytes(count);
    if (readback_digest_unlocked(allocation->device, addresses, count, facts) != CUDA_SUCCESS)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        if (facts[i].constant)
            return false;
        *sum = digest_extend(*sum, &facts[i].digest, sizeof facts[i].digest);
    }
    return true;
}

static enum watch_event look(struct candidate *candidate, struct looking_work *work) {
    const bool is_first = candidate->watch.stage == WATCH_LISTENED;
    if (!candidate_tensor(candidate).size)
        return WATCH_IS_TOUCHED;
    if (is_first)
        choose_ends(candidate);
    struct digest sum = {0};
    const uint32_t end = candidate_end_page(candidate);
    for (uint32_t next = candidate_first_page(candidate); next < end;) {
        if (!digest_some(candidate, &next, &sum, work))
            return WATCH_IS_TOUCHED;
        memory_lock_yield();
        if (process.exiting || !candidate_tensor(candidate).size)
            return WATCH_IS_TOUCHED;
    }
    /* Only the reads that come after the first look count for the second. */
    const unsigned notes = objects_take_notes(arena.tensors, candidate_tensor(candidate));
    if (notes & OBJECT_TOUCHED)
        return WATCH_IS_TOUCHED;
    if (is_first)
        candidate->digest = sum;
    if (digest_equal(sum, candidate->digest))
        return WATCH_PASSES_LOOK;
    return candidate->by_page[0] || candidate->by_page[1] ? WATCH_IS_TOUCHED : WATCH_CHANGED_UNSEEN;
}

void candidate_look(struct candidate *candidate, struct looking_work *work) {
    const double start = clock_seconds();
    candidate_apply(candidate, look(candidate, work));
    work->seconds += clock_seconds() - start;
}

static bool is_confirmed(const struct candidate *candidate) {
    if (candidate->watch.stage != WATCH_CONFIRMED)
        return false;
    const struct object tensor = candidate_tensor(candidate);
    return tensor.size && !(tensor.notes & OBJECT_TOUCHED);
}

static bool claim_page(struct allocation *allocation, uint32_t index) {
    if (!page_is_claimable(allocation, index) ||
        !page_is_filled_by(allocation, index, is_confirmed))
        return false;
    allocation_claim_found(allocation, index);
    /* Tensors come and go without the lock, and one that came just now saw no weights here. */
    if (page_is_filled_by(allocation, index, is_confirmed))
        return true;
    allocation_keep_private(allocation, index, REASON_REUSED);
    return false;
}

/* Replicas find tensors in different steps, and only equal extents merge. So no extent has pages
 * that could be found apart: a tensor's own make one, and each that it shares makes another. */
static void cut_out(const struct candidate *candidate) {
    struct allocation *allocation = candidate->allocation;
    const uint32_t first = candidate_first_page(candidate), end = candidate_end_page(candidate);
    allocation_note_cut(allocation, first);
    allocation_note_cut(allocation, first + is_shared_with_neighbour(candidate, first));
    allocation_note_cut(allocation, end - is_shared_with_neighbour(candidate, end - 1));
    allocation_note_cut(allocation, end);
}

static uint64_t claim(const struct candidate *candidate) {
    struct allocation *allocation = candidate->allocation;
    const uint32_t end = candidate_end_page(candidate);
    uint64_t bytes = 0;
    for (uint32_t index = candidate_first_page(candidate); index < end; index++) {
        const uint32_t first = index;
        while (index < end && claim_page(allocation, index))
            index++;
        if (index > first)
            TRACE("found", "\"gpu\":%d,\"address\":%llu,\"size\":%zu", allocation->device->ordinal,
                  page_address(allocation, first), pages_bytes(index - first));
        bytes += pages_bytes(index - first);
    }
    if (bytes)
        cut_out(candidate);
    return bytes;
}

uint64_t candidates_claim_confirmed(void) {
    uint64_t bytes = 0;
    EACH_CANDIDATE (candidate)
        if (is_confirmed(candidate))
            bytes += claim(candidate);
    return bytes;
}
