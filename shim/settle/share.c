#include "shim/settle/share.h"

#include "shim/guard/trial.h"
#include "shim/rules/sharing.h"
#include "shim/settle/batch.h"
#include "shim/space/contents.h"
#include "shim/space/extent.h"
#include "shim/space/tensors.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"

#include <string.h>

static bool is_constant(struct run run) {
    for (uint32_t index = run.first; index < run.end; index++)
        if (!run.allocation->pages[index].constant ||
            !page_is_writable(&run.allocation->pages[index]))
            return false;
    return true;
}

static struct run_facts facts_of(struct run run, struct share_terms sharing) {
    const struct allocation *allocation = run.allocation;
    const uint32_t cell = cell_start(allocation, run.first);
    struct run_facts facts = {.in_pool = run.in_pool,
                              .constant = is_constant(run),
                              .may_commit = true,
                              .may_grow = run_may_grow(allocation->pages + cell,
                                                       cell_end(allocation, cell) - cell,
                                                       run.first - cell, run.end - cell),
                              .load_is_over = sharing.load_is_over,
                              .wanted = sharing.seals || allocation->wanted || run.has_twin};
    for (const struct page *page = allocation->pages + run.first;
         page < allocation->pages + run.end; page++) {
        facts.may_commit &=
            settings.mode != MODE_READ || (page->matched && page->extent->state != EXTENT_SHARED);
        facts.in_model |= page->in_model;
        facts.wanted |= page_is_read_only(page);
    }
    for (uint32_t index = cell;
         index < MIN(cell_end(allocation, cell), allocation->page_count) && !sharing.seals;
         index++) {
        const struct page *page = &allocation->pages[index];
        facts.awaits_reload |= allocation->pages[run.first].was_model &&
                               (index + 1 == run.first || index == run.end) &&
                               (page->reload || page->state == PAGE_CLAIMED);
    }
    return facts;
}

static void keep_constant_private(struct run run) {
    for (uint32_t index = run.first; index < run.end; index++)
        allocation_keep_private(run.allocation, index, REASON_CONSTANT);
}

static void explain_unoffered(struct run run) {
    for (uint32_t index = run.first; index < run.end; index++) {
        const struct page *page = &run.allocation->pages[index];
        const struct extent *extent = page->extent;
        const struct run one = {run.allocation, index, .end = index + 1};
        if (page->offered)
            continue;
        if (page->constant) {
            allocation_set_reason(run.allocation, index, index + 1, REASON_CONSTANT);
        } else if (extent->offer_error) {
            trouble_report_result("export memory for the keeper", extent->offer_error);
            run_leave_private(one, REASON_DRIVER_ERROR);
        } else if (extent->stands_in_on) {
            run_leave_private(one, REASON_NO_ROOM);
        } else if (page->in_model && !extent->reference.keeper) {
            trouble_report_keeper(&(struct failure){"the keeper is out of memory or descriptors"});
            run_leave_private(one, REASON_NO_KEEPER);
        } else {
            run_leave_private(one, REASON_SMALL);
        }
    }
}

static bool add(struct run run, struct share_terms sharing, struct terms terms) {
    allocation_note_settle(run.allocation, SETTLE_FINDS_RUN);
    return sharing.only_asks || batch_add(run, terms);
}

/* Fails if the batch has no place for it yet. */
static bool consider(struct run run, struct share_terms sharing, struct terms terms) {
    switch (run_decide(facts_of(run, sharing))) {
    case RUN_SHARE:
        return add(run, sharing, terms);
    case RUN_OFFER:
        /* The pool takes no handle that is longer than a cell. */
        run.stays_writable = extent_is_uncut(run.allocation->pages[run.first].extent);
        if (run.stays_writable)
            return add(run, sharing, terms);
        explain_unoffered(run);
        break;
    case RUN_CONSTANT:
        keep_constant_private(run);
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
    case RUN_RETRY:
        allocation_note_settle(run.allocation, SETTLE_STALLS);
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

/* What was sent for a request must not outlast this process in one extent with a model. */
static bool begins_run(const struct page *page) {
    return page->follows_cut || (page->origin == ORIGIN_SENT) != (page[-1].origin == ORIGIN_SENT);
}

/* Shortens the run to the pool's first extent in it, which may cross the cell's edge, or to the
 * pages before that. Of those it keeps the cuts at tensors' bounds. Fails without a keeper. */
static bool cut(struct run *run, struct share_terms sharing) {
    struct allocation *allocation = run->allocation;
    const uint32_t last = MIN(run->first + MIN(2 * arena.cell_pages, MAX_ITEMS),
                              MIN(allocation->pages[run->first].part->end, allocation->page_count));
    set_aside(allocation, run->end, last);
    const uint32_t count = end_of_candidates(allocation, run->first, last) - run->first;
    struct cover_request request = {allocation_place(allocation, run->first, run->first + count),
                                    allocation->pages[run->first].part->serial,
                                    .seals = sharing.seals, .merges_own = sharing.merges_own};
    struct digest digests[MAX_ITEMS] = {0};
    uint8_t marks[MAX_ITEMS];
    for (uint32_t i = 0; i < count; i++) {
        digests[i] = allocation->pages[run->first + i].digest;
        request.wants |= allocation->pages[run->first + i].in_model;
    }
    if (!request_cover(&request, digests, marks))
        return false;
    run->in_pool = marks[0] == COVER_START;
    uint32_t length = 1;
    if (run->in_pool)
        while (length < count && marks[length] == COVER_MORE)
            length++;
    else
        while (run->first + length < run->end && marks[length] != COVER_START &&
               !begins_run(&allocation->pages[run->first + length]))
            length++;
    run->end = run->first + length;
    run->has_twin = memchr(marks, COVER_TWIN, length);
    return true;
}

CUresult share_next_run(struct allocation *allocation, uint32_t *next, struct share_terms sharing,
                        struct terms terms) {
    /* A trial's copies may yet be dropped for the shared extents. Its judge comes back. */
    if (trial_is_pending(allocation) || allocation->settle.shares == sharing.only_asks) {
        *next = allocation->page_count;
        return CUDA_SUCCESS;
    }
    const uint32_t last = cell_end(allocation, *next);
    set_aside(allocation, *next, last);
    struct run run = {.allocation = allocation, .first = *next};
    while (run.first < last && !page_is_candidate(allocation, run.first))
        run.first++;
    run.end = end_of_candidates(allocation, run.first, last);
    if (run.first < run.end && !cut(&run, sharing))
        run_leave_private(run, REASON_NO_KEEPER);
    else if (run.first < run.end && !consider(run, sharing, terms))
        return batch_advance();
    *next = run.end;
    return CUDA_SUCCESS;
}
