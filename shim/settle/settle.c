#include "shim/settle/settle.h"

#include <pthread.h>

#include "shim/base/thread.h"
#include "shim/client/neighbours.h"
#include "shim/guard/observe.h"
#include "shim/guard/trial.h"
#include "shim/load/partial_page.h"
#include "shim/rules/sharing.h"
#include "shim/settle/batch.h"
#include "shim/settle/rest.h"
#include "shim/settle/share.h"
#include "shim/settle/summary.h"
#include "shim/settle/trim.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/offers.h"
#include "shim/space/readback.h"
#include "shim/space/tensors.h"
#include "shim/space/usage.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/fence.h"
#include "shim/sync/job.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

/* Does a little for the allocation from *page on, and advances *page. */
typedef CUresult walk_step(struct allocation *allocation, uint32_t *page, struct terms terms);

static struct share_terms sharing;

struct settle_facts settle_facts_of(const struct allocation *allocation) {
    return (struct settle_facts){.status = allocation->settle,
                                 .uploaded_at = allocation->uploaded_at,
                                 .holds_weights = allocation_holds_weights(allocation),
                                 .on_trial = trial_is_pending(allocation),
                                 .wanted = allocation->wanted};
}

static bool has_rewritten(const struct allocation *allocation) {
    for (uint32_t index = 0; index < allocation->page_count; index++)
        if (allocation->pages[index].state == PAGE_MUTABLE && allocation->pages[index].copied)
            return !allocation->pinned;
    return false;
}

/* Returns whether any allocation has work for this kind of settle. */
static bool choose(enum settle_kind kind) {
    const enum settle_event chooses =
        kind == SETTLE_RETRY ? SETTLE_CHOOSES_TO_RETRY : SETTLE_CHOOSES;
    bool any = false;
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        struct settle_facts facts = settle_facts_of(next);
        if (!facts.holds_weights) {
            /* If a kernel has cost it all its weights, the settle's line should say so. */
            facts.on_trial |= process.activity.first_trial && facts.status.state == STATE_CHANGED;
            allocation_note_settle(next, SETTLE_CLEARS);
        }
        facts.has_offers = kind >= SETTLE_ON_DEMAND && offers_exist_in(next);
        facts.rewritten = kind == SETTLE_COMMIT && has_rewritten(next);
        if (next->life == ALLOCATION_LIVE && settle_has_work(facts, kind, clock_now())) {
            allocation_note_settle(next, chooses);
            any = true;
        }
    }
    for (struct allocation *next = arena.allocations; next && any; next = next->next)
        if (next->life == ALLOCATION_LIVE && !next->settle.chosen &&
            settle_takes_along(settle_facts_of(next)))
            allocation_note_settle(next, chooses);
    return any;
}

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

static CUresult share(struct allocation *allocation, uint32_t *next, struct terms terms) {
    return share_next_run(allocation, next, sharing, terms);
}

static void count_round(void) {
    process.round++;
    process.epoch++;
}

static CUresult begin_round_at_rest(void) {
    /* Nothing is done yet, so the background thread had better look again what is due. */
    REST_SCOPE(rested, rest_may_wait_on() ? QUIET_TIME : FOREVER);
    if (rested != CUDA_SUCCESS)
        return rested;
    trial_judge_pending();
    count_round();
    return CUDA_SUCCESS;
}

static CUresult begin_round(void) {
    const CUresult result = begin_round_at_rest();

    trial_tidy();
    observations_judge();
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
    return result == CUDA_SUCCESS ? walk(share, terms) : result;
}

static bool any_shares(void) {
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->settle.shares)
            return true;
    return false;
}

static CUresult seal_and_attach(enum settle_kind kind, struct terms terms) {
    CUresult result = begin_round();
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
        result = batch_finish(walk(share, terms));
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

static CUresult settle_chosen(enum settle_kind kind, struct terms terms) {
    sharing = (struct share_terms){.seals = kind == SETTLE_COMMIT || settings_seal_at_once(),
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
    return result;
}

/* An allocation that was wrongly taken for weights must not fault when a kernel reaches it through
 * a pointer that the guard cannot see. One that has had no upload may only be waiting for a slow
 * loader, and is left to the next launch. */
static void back_the_unwritten(struct terms terms) {
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        if (next->life != ALLOCATION_LIVE)
            continue;
        if (next->absent_pages && !allocation_awaits_uploads(next) &&
            pages_bytes(next->absent_pages) <=
                MIN(device_free_bytes(next->device), usage_headroom(next->device, COUNT_UNWRITTEN)))
            backing_realise_all(next, terms);
        if (next->absent_pages && next->predicted_parts)
            process.has_pages_to_flush = true; /* the next launch may take host memory for it */
        if (!next->absent_pages && !allocation_holds_weights(next))
            allocation_end_predictions(next);
    }
}

void settle_end_load(void) {
    for (struct device *device = devices; device && !process.has_model; device = device->next)
        usage_note_first_load(device);
    process.loading = false;
    process.has_model = process.has_shared;
    process.finished_at = clock_now();
    process.activity.load_began = 0;
    process.activity.load_bytes = 0;
    process.activity.has_followed = false;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (allocation_awaits_uploads(next))
            process.has_pages_to_flush = true;
    for (struct device *device = devices; device; device = device->next)
        election_resign(&device->election);
}

static void complete_pages(struct terms terms) {
    for (struct allocation *next = arena.allocations; next && process.has_pages_to_flush;
         next = next->next)
        if (next->life == ALLOCATION_LIVE) {
            DEVICE_SCOPE(next->device);
            partial_pages_complete(next, 0, next->page_count, terms);
        }
}

static CUresult run(enum settle_kind kind, struct terms terms) {
    const int64_t start = clock_now();
    const bool wanted_finish = process.activity.wants_finish;
    complete_pages(terms);
    if (kind == SETTLE_FINISH) {
        partial_pages_flush_begun(terms);
        process.activity.ended_early = process.activity.is_whole && process.loading;
        process.activity.wants_finish = process.activity.is_whole = false;
    }
    process.activity.ended_early &= kind != SETTLE_COMMIT;
    const CUresult trimmed = trim_slabs(terms);
    process.activity.wants_finish |= trimmed != CUDA_SUCCESS;
    if (trimmed != CUDA_SUCCESS)
        return trimmed;
    CUresult result = trial_is_pending(NULL) ? begin_round() : CUDA_SUCCESS;
    observations_judge();
    count_round();
    const bool any = result == CUDA_SUCCESS && choose(kind);
    if (result == CUDA_SUCCESS && kind != SETTLE_RETRY && kind != SETTLE_WANTED)
        process.activity.first_trial = 0;
    if (any) {
        result = settle_chosen(kind, terms);
        if (result == CUDA_SUCCESS && kind != SETTLE_RETRY)
            process.settles++;
        if (result == CUDA_SUCCESS && (kind != SETTLE_WANTED || !process.loading))
            summary_of_settle(start, kind != SETTLE_RETRY);
        note_for_chosen(SETTLE_ENDS);
    }
    process.activity.wants_finish |= result != CUDA_SUCCESS && wanted_finish;

    /* If uploads went on meanwhile, the model is not whole yet. */
    const bool finished = kind == SETTLE_FINISH && !process.activity.wants_finish;
    if (result == CUDA_SUCCESS && (kind == SETTLE_COMMIT || !process.activity.wants_finish))
        summary_at_rest();
    if (result == CUDA_SUCCESS && finished) {
        offers_take_back_left();
        back_the_unwritten(terms);
        summary_of_unparked();
    }
    if (result == CUDA_SUCCESS && (finished || kind == SETTLE_COMMIT)) {
        partial_pages_free_buffers();
        /* Before the writer resigns, so that its waiters find the model ready. A sleeper has
         * only a part of it in the pool, and says so when it wakes. */
        if (process.has_shared && !device_first_swapped())
            request_ready();
        /* Until the keeper hears that nothing is deferred, it holds extents back for this process.
         */
        if (!process.absent_pages)
            request_ping(false, &(struct ping_reply){0});
        settle_end_load();
    }
    return result;
}

static CUresult run_alone(enum settle_kind kind, struct rest_terms rest, int64_t deadline) {
    if (process.exiting)
        return CUDA_ERROR_DEINITIALIZED;
    DRIVER_LOCK_SCOPE;
    rest_set_terms(rest);
    const CUresult result = run(kind, terms_until(deadline));
    rest_waited = 0;
    return result;
}

static CUresult run_in_job(enum settle_kind kind, int64_t deadline) {
    if (!arena.size)
        return CUDA_SUCCESS;
    const bool awaited = kind == SETTLE_COMMIT || kind == SETTLE_ON_DEMAND;
    const struct rest_terms rest = {.each = kind == SETTLE_COMMIT ? COMMIT_PATIENCE : FOREVER,
                                    .in_all = kind == SETTLE_ON_DEMAND ? LONGEST_DRAIN : FOREVER,
                                    .in_background = !awaited};
    return run_alone(kind, rest, deadline);
}

CUresult settle_in_job(enum settle_kind kind) {
    const int64_t deadline =
        clock_now() + (kind == SETTLE_COMMIT ? COMMIT_PATIENCE : CALL_PATIENCE);
    CUresult result = CUDA_SUCCESS;
    while ((result = run_in_job(kind, deadline)) == RESULT_BUSY && kind == SETTLE_COMMIT &&
           !capture_open_on_this_thread() && clock_now() < deadline)
        clock_sleep(POLL_INTERVAL);
    return result;
}

void settle_on_demand(int64_t deadline) {
    JOB_SCOPE;
    run_in_job(SETTLE_ON_DEMAND, deadline);
}

void settle_unless_busy(int64_t deadline) {
    /* Without kernels, only the program's last uploads can be in the way. */
    const int64_t patience =
        process.launched || process.launch_era ? QUESTION_PATIENCE : LONGEST_DRAIN;
    if (clock_now() - fence_running_since() >= patience)
        return;
    while (!job_try_to_begin()) {
        if (rest_waited >= patience || clock_now() >= deadline)
            return;
        clock_sleep(1);
    }
    run_alone(SETTLE_QUESTION, (struct rest_terms){.each = FOREVER, .in_all = patience}, deadline);
    job_end();
}

void settle_at_exit(void) {
    if (!arena.size || !offers_are_urgent() || !memory_lock_within(EXIT_PATIENCE))
        return;
    RELAXED_CAPTURE_SCOPE;
    complete_pages(terms_until(clock_now()));
    offers_update();
    memory_unlock();
}
