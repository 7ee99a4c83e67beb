#include "shim/settle/share.h"

#include "shim/client/neighbours.h"
#include "shim/guard/trial.h"
#include "shim/settle/batch.h"
#include "shim/settle/rest.h"
#include "shim/settle/summary.h"
#include "shim/space/contents.h"
#include "shim/space/offers.h"
#include "shim/space/readback.h"
#include "shim/space/tensors.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

static struct sharing {
    bool seals;      /* all that belongs to a model, whether or not anybody wants it */
    bool commits;    /* all that was uploaded, so no page is still to come */
    bool merges_own; /* equal models of this process */
    bool load_is_over;
    bool only_asks; /* whether an allocation has a run to share, which notes SETTLE_FINDS_RUN */
} sharing;

/* -- One run -- */

static bool is_constant(struct run run) {
    for (uint32_t index = run.first; index < run.end; index++)
        if (!run.allocation->pages[index].constant ||
            !page_is_writable(&run.allocation->pages[index]))
            return false;
    return true;
}

static bool awaits_reload(const struct page *page) {
    return page->reload || page->state == PAGE_CLAIMED;
}

static struct run_facts facts_of(struct run run) {
    const struct allocation *allocation = run.allocation;
    const uint32_t cell = cell_start(allocation, run.first);
    struct run_facts facts = {.in_pool = run.in_pool,
                              .constant = is_constant(run),
                              .may_commit = true,
                              .may_grow = run_may_grow(allocation->pages + cell,
                                                       cell_end(allocation, cell) - cell,
                                                       run.first - cell, run.end - cell),
                              .load_is_over = sharing.load_is_over,
                              .wanted = allocation->wanted || run.has_twin};
    for (const struct page *page = allocation->pages + run.first;
         page < allocation->pages + run.end; page++) {
        facts.may_commit &=
            settings.mode != MODE_READ || (page->matched && page->extent->state != EXTENT_SHARED);
        facts.in_model |= page->in_model;
        facts.wanted |= page_is_read_only(page);
    }
    const uint32_t last = MIN(cell_end(allocation, cell), allocation->page_count);
    const bool beside_reload =
        !sharing.commits &&
        ((run.first > cell && awaits_reload(&allocation->pages[run.first - 1])) ||
         (run.end < last && awaits_reload(&allocation->pages[run.end])));
    /* A cut would outlast the reload, so it is made only for a second process. */
    facts.wanted |= sharing.seals && !beside_reload;
    facts.awaits_reload = beside_reload && allocation->pages[run.first].was_model;
    return facts;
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

static bool add(struct run run, struct terms terms) {
    allocation_note_settle(run.allocation, SETTLE_FINDS_RUN);
    return sharing.only_asks || batch_add(run, terms);
}

/* Fails if the batch has no place for it yet. */
static bool consider(struct run run, struct terms terms) {
    switch (run_decide(facts_of(run))) {
    case RUN_SHARE:
        return add(run, terms);
    case RUN_OFFER:
        /* The pool takes no handle that is longer than a cell. */
        run.stays_writable = extent_is_uncut(run.allocation->pages[run.first].extent);
        if (run.stays_writable)
            return add(run, terms);
        explain_unoffered(run);
        break;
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
static bool cut(struct run *run) {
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
    run->has_twin = memchr(marks, COVER_TWIN, length) || memchr(marks, COVER_REFUSED, length);
    return true;
}

/* Deals with the next run. Or it advances the batch, which lets go of the lock. */
static CUresult share_next_run(struct allocation *allocation, uint32_t *next, struct terms terms) {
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
    if (run.first < run.end && !cut(&run))
        run_leave_private(run, REASON_NO_KEEPER);
    else if (run.first < run.end && !consider(run, terms))
        return batch_advance();
    *next = run.end;
    return CUDA_SUCCESS;
}

/* -- Passes over the chosen allocations -- */

/* Does a little for the allocation from *page on, and advances *page. */
typedef CUresult walk_step(struct allocation *allocation, uint32_t *page, struct terms terms);

static void note_for_chosen(enum settle_event event) {
    for (struct allocation *next = arena.allocations; next; next = next->next)
        if (next->settle.chosen)
            allocation_note_settle(next, event);
}

static CUresult walk(walk_step *step, struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    for (arena_walk = (struct walk){arena.allocations, 0}; arena_walk.allocation && !result;) {
        struct allocation *allocation = arena_walk.allocation;
        if (!allocation->settle.chosen || allocation->life != ALLOCATION_LIVE ||
            arena_walk.page >= allocation->page_count) {
            arena_walk = (struct walk){allocation->next, 0};
            continue;
        }
        result =
            process.exiting ? CUDA_ERROR_DEINITIALIZED : step(allocation, &arena_walk.page, terms);
        memory_lock_yield();
    }
    arena_walk = (struct walk){0};
    return result;
}

/* An offer's digests are only hints, so its pages are looked at when they are to be sealed. */
static bool needs_look(const struct allocation *allocation, const struct page *page) {
    return page_is_mapped(page) && page->extent->state != EXTENT_SHARED &&
           page_needs_read_back(page, process.round,
                                allocation->settle.shares &&
                                    allocation_has_seen_launch(allocation));
}

/* Digests some pages while they are still writable. A page that a kernel keeps writing is found
 * here, and so is never sealed under that kernel. */
static CUresult look(struct allocation *allocation, uint32_t *next, struct terms terms) {
    (void)terms;
    CUdeviceptr addresses[MAX_ITEMS];
    struct page_facts facts[MAX_ITEMS];
    uint32_t count = 0;
    for (; *next < allocation->page_count && count < readback_batch_pages(allocation->device);
         ++*next)
        if (needs_look(allocation, &allocation->pages[*next]))
            addresses[count++] = page_address(allocation, *next);
    const uint64_t serial = allocation->serial;
    const CUresult result = readback_digest_unlocked(allocation->device, addresses, count, facts);
    for (uint32_t i = 0; i < count && result == CUDA_SUCCESS && allocation->serial == serial; i++) {
        const uint32_t index = page_index(allocation, addresses[i]);
        const struct page *page = &allocation->pages[index];
        if (!needs_look(allocation, page))
            continue;
        if (page->state == PAGE_CLAIMED)
            allocation_learn_in_settle(allocation, index, facts[i]);
        else if (!digest_equal(facts[i].digest, page->digest) && page_is_writable(page))
            allocation_keep_private(allocation, index, REASON_KERNEL_WROTE);
    }
    return result;
}

static bool has_claims(const struct allocation *allocation) {
    for (uint32_t index = 0; index < allocation->page_count; index++)
        if (allocation->pages[index].state == PAGE_CLAIMED)
            return true;
    return false;
}

/* Gives the claimed pages their digests. On a GPU that stays busy they wait for a retry. */
static CUresult look_at_claims(struct terms terms) {
    bool any = false;
    for (const struct allocation *next = arena.allocations; next && !any; next = next->next)
        any = next->settle.chosen && has_claims(next);
    const CUresult result = any ? rest_await_queued_work(QUIET_TIME) : CUDA_SUCCESS;
    if (result != RESULT_BUSY)
        return any && result == CUDA_SUCCESS ? walk(look, terms) : result;
    for (struct allocation *next = arena.allocations; next; next = next->next)
        if (next->settle.chosen && has_claims(next))
            allocation_note_settle(next, SETTLE_STALLS);
    return CUDA_SUCCESS;
}

/* Finds out which allocations have something to share, and does not touch the GPU for that. */
static CUresult ask(struct terms terms) {
    const CUresult result = look_at_claims(terms);
    for (struct allocation *next = arena.allocations; next; next = next->next)
        if (next->settle.chosen)
            allocation_note_offers_due(next);
    offers_update();
    sharing.only_asks = true;
    return result == CUDA_SUCCESS ? walk(share_next_run, terms) : result;
}

static bool any_shares(void) {
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->settle.shares)
            return true;
    return false;
}

static CUresult seal_and_attach(enum settle_kind kind, struct terms terms) {
    CUresult result = round_begin();
    if (result == CUDA_SUCCESS)
        result = walk(look, terms);
    if (result == CUDA_SUCCESS && kind == SETTLE_COMMIT) {
        for (struct allocation *next = arena.allocations; next; next = next->next)
            if (next->settle.chosen && !next->pinned)
                allocation_claim_rewritten(next);
        result = walk(look, terms);
    }
    offers_update();
    sharing.only_asks = false;
    if (result == CUDA_SUCCESS)
        result = batch_finish(walk(share_next_run, terms));
    /* The owners of equal offers attach what was committed now. */
    neighbours_ring_all();
    return result;
}

/* What is left on offer although it is wanted cannot be sealed now. */
static void review_offers(void) {
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        if (next->settle.chosen)
            allocation_note_offers_due(next);
        if (!next->settle.chosen || !next->wanted || next->settle.state >= STATE_POSTPONED)
            continue;
        offers_refuse(next);
        allocation_set_wanted(next, next->settle.state == STATE_STALLED);
    }
}

CUresult share_chosen(enum settle_kind kind, int64_t start, struct terms terms) {
    sharing = (struct sharing){.seals = kind == SETTLE_COMMIT || settings_seal_at_once(),
                               .commits = kind == SETTLE_COMMIT,
                               .merges_own = kind >= SETTLE_ON_DEMAND,
                               .load_is_over = kind == SETTLE_FINISH || kind == SETTLE_COMMIT ||
                                               !process.activity.load_began};
    note_for_chosen(SETTLE_CLEARS);
    if (kind == SETTLE_COMMIT)
        note_for_chosen(SETTLE_FINDS_RUN);
    CUresult result = kind == SETTLE_COMMIT ? CUDA_SUCCESS : ask(terms);
    if (result == CUDA_SUCCESS && any_shares())
        result = seal_and_attach(kind, terms);
    if (result != CUDA_SUCCESS)
        note_for_chosen(kind == SETTLE_RETRY ? SETTLE_STALLS : SETTLE_SEES_CHANGE);
    else
        review_offers();
    offers_update();
    readback_free_buffer();
    if (result == CUDA_SUCCESS && kind != SETTLE_RETRY)
        process.settles++;
    if (result == CUDA_SUCCESS && (kind != SETTLE_WANTED || !process.loading))
        summary_of_settle(start, kind != SETTLE_RETRY);
    note_for_chosen(SETTLE_ENDS);
    return result;
}
