#include "shim/settle/share.h"

#include "shim/guard/trial.h"
#include "shim/rules/sharing.h"
#include "shim/settle/batch.h"
#include "shim/space/contents.h"
#include "shim/space/extent.h"
#include "shim/space/request_data.h"
#include "shim/space/tensors.h"
#include "shim/sync/process.h"

static bool is_constant(struct run run) {
    for (uint32_t index = run.first; index < run.end; index++)
        if (!run.allocation->pages[index].constant ||
            !page_is_writable(&run.allocation->pages[index]))
            return false;
    return true;
}

static bool may_be_input(struct run run) {
    for (uint32_t index = run.first; index < run.end; index++)
        if (!page_may_be_input(run.allocation, index))
            return false;
    return true;
}

static bool is_worth_committing(struct run run, struct share_terms sharing) {
    const struct allocation *allocation = run.allocation;
    if (sharing.spares_inputs && may_be_input(run))
        return false;
    return sharing.worth_committing || allocation->marked ||
           sharing.last_added == allocation->serial ||
           pages_belong_to_model(allocation->pages, allocation->page_count,
                                 process.loading && (process.has_shared || sharing.last_added));
}

static struct run_facts facts_of(struct run run, struct share_terms sharing) {
    const uint32_t cell = cell_start(run.allocation, run.first);
    return (struct run_facts){.in_pool = run.in_pool,
                              .constant = is_constant(run),
                              .may_commit = settings.mode != MODE_READ,
                              .may_grow = run_may_grow(run.allocation->pages + cell,
                                                       cell_end(run.allocation, cell) - cell,
                                                       run.first - cell, run.end - cell),
                              .load_is_over = sharing.load_is_over,
                              .worth_committing = is_worth_committing(run, sharing)};
}

/* Fails if the batch has no place for it yet. */
static bool consider(struct run run, struct share_terms *sharing, struct terms terms) {
    switch (run_decide(facts_of(run, *sharing))) {
    case RUN_SHARE:
        sharing->last_added = run.allocation->serial;
        return batch_add(run, terms);
    case RUN_CONSTANT:
        for (uint32_t index = run.first; index < run.end; index++)
            allocation_keep_private(run.allocation, index, REASON_CONSTANT);
        break;
    case RUN_NO_MATCH:
        run_leave_private(run, REASON_NO_MATCH);
        /* An orphan is attached again once a writer has committed it to the new keeper. */
        if (run.allocation->pages[run.first].extent->state == EXTENT_SHARED)
            allocation_note_settle(run.allocation, SETTLE_STALLS);
        break;
    case RUN_POSTPONE:
        allocation_note_settle(run.allocation, SETTLE_POSTPONES);
        process.activity.wants_finish = true;
        break;
    case RUN_TOO_SMALL:
        run_leave_private(run, REASON_SMALL);
        break;
    }
    return true;
}

/* Gives their reason to the private weights of a cell that are not to be shared at present. */
static void set_aside(struct allocation *allocation, uint32_t first, uint32_t end) {
    for (uint32_t index = first; index < end; index++) {
        const struct page *page = &allocation->pages[index];
        if (page->state != PAGE_UPLOADED || page_is_absent(page) ||
            page->extent->state == EXTENT_SHARED)
            continue;
        if (extent_has_excluded_page(allocation, page->extent))
            allocation_set_reason(allocation, index, index + 1, REASON_PINNED);
        else if (page_is_unused(allocation, index))
            allocation_set_reason(allocation, index, index + 1, REASON_UNUSED);
        else if (page->reason == REASON_UNUSED)
            allocation_set_reason(allocation, index, index + 1, REASON_PENDING);
    }
}

static uint32_t end_of_candidates(const struct allocation *allocation, uint32_t index,
                                  uint32_t last) {
    while (index < last && page_is_candidate(allocation, index))
        index++;
    return index;
}

/* Shortens the run to the pool's first extent in it, which may cross the cell's edge, or to the
 * pages before that. Of those it keeps the cuts at tensors' bounds. Fails without a keeper. */
static bool cut(struct run *run) {
    struct allocation *allocation = run->allocation;
    const uint32_t last = MIN(run->first + MIN(2 * arena.cell_pages, MAX_ITEMS),
                              MIN(allocation->pages[run->first].part->end, allocation->page_count));
    set_aside(allocation, run->end, last);
    const uint32_t count = end_of_candidates(allocation, run->first, last) - run->first;
    const struct place place = allocation_place(allocation, run->first, run->first + count);
    struct digest digests[MAX_ITEMS] = {0};
    uint8_t marks[MAX_ITEMS];
    for (uint32_t i = 0; i < count; i++)
        digests[i] = allocation->pages[run->first + i].digest;
    if (!request_cover(&place, digests, marks))
        return false;
    run->in_pool = marks[0] == COVER_START;
    uint32_t length = 1;
    if (run->in_pool)
        while (length < count && marks[length] == COVER_MORE)
            length++;
    else
        while (run->first + length < run->end && marks[length] == COVER_NONE &&
               !allocation->pages[run->first + length].follows_cut)
            length++;
    run->end = run->first + length;
    return true;
}

CUresult share_next_run(struct allocation *allocation, uint32_t *next, struct share_terms *sharing,
                        struct terms terms) {
    /* Its copies may yet be dropped for the shared extents. The settle that judges it comes back.
     */
    if (trial_is_pending(allocation)) {
        *next = allocation->page_count;
        return CUDA_SUCCESS;
    }
    const uint32_t last = cell_end(allocation, *next);
    set_aside(allocation, *next, last);
    struct run run = {.allocation = allocation, .first = *next};
    while (run.first < last && !page_is_candidate(allocation, run.first))
        run.first++;
    run.end = end_of_candidates(allocation, run.first, last);
    if (run.first < run.end && !cut(&run))
        run_leave_private(run, REASON_NO_KEEPER);
    else if (run.first < run.end && !consider(run, sharing, terms))
        return batch_advance();
    *next = run.end;
    return CUDA_SUCCESS;
}
