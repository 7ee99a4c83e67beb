#include "shim/find/candidates.h"

#include "shim/space/extent.h"
#include "shim/sync/process.h"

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

bool page_is_filled_by(const struct allocation *allocation, uint32_t index,
                       bool (*test)(const struct candidate *)) {
    const CUdeviceptr start = page_address(allocation, index);
    for (CUdeviceptr end = start + page_payload(allocation, index); end > start;) {
        const struct object tensor = tensor_at(allocation, end - 1);
        end = arena.base + tensor.offset;
        const struct candidate *candidate =
            tensor.notes & OBJECT_SEEN ? table_find(&candidates, &end, sizeof end) : NULL;
        if (!candidate || !test(candidate))
            return false;
    }
    return true;
}

bool page_is_claimable(const struct allocation *allocation, uint32_t index) {
    const struct page *page = &allocation->pages[index];
    const bool is_left_over = page_reason(page) == REASON_SMALL && !page_was_found(page);
    return page_is_writable(page) && (!page_holds_weights(page) || is_left_over) &&
           !page->excluded && !page_has_escaped(allocation, index) && !allocation->pinned;
}

static bool is_any(const struct candidate *candidate) {
    (void)candidate;
    return true;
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
                                 (is_inner || page_is_filled_by(allocation, index, is_any));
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
