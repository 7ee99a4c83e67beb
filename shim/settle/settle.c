#include "shim/settle/settle.h"

#include "shim/guard/observe.h"
#include "shim/guard/trial.h"
#include "shim/load/partial_page.h"
#include "shim/settle/rest.h"
#include "shim/settle/share.h"
#include "shim/settle/summary.h"
#include "shim/space/backing.h"
#include "shim/space/offers.h"
#include "shim/space/slab.h"
#include "shim/space/usage.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

static bool may_trim(const struct allocation *slab) {
    return slab->life == ALLOCATION_LIVE && !slab->pinned && !trial_is_pending(slab);
}

static struct allocation *next_to_trim(struct pages *gap) {
    for (struct allocation *slab = arena.allocations; slab; slab = slab->next)
        if (slab->needs_trim && may_trim(slab) && slab_find_gap(slab, gap))
            return slab;
    return NULL;
}

/* Gives back the memory of blocks that the program has freed, while the rest of their slab lives.
 * Lets go of the lock, and fails only if the GPU does not come to rest. */
static CUresult trim_slabs(struct terms terms) {
    struct pages gap;
    for (struct allocation *slab = NULL; (slab = next_to_trim(&gap));) {
        const uint64_t serial = slab->serial, reuses = slab->reuses;
        const uint64_t stamp = slab->pages[gap.first].extent->stamp;
        /* A block that was freed in a stream may be in use until then. */
        const CUresult result = rest_await_queued_work(FOREVER);
        if (result != CUDA_SUCCESS)
            return result;
        if (slab->serial != serial || !may_trim(slab) || slab->reuses != reuses)
            continue;
        const struct extent *extent = slab->pages[gap.first].extent;
        if (extent && extent->stamp == stamp && !extent_has_excluded_page(slab, extent) &&
            slab_release_gap(gap, terms) == RESULT_BUSY)
            return RESULT_BUSY;
    }
    return CUDA_SUCCESS;
}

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
        /* A last page that equals an offer waits for the owner's seal, and the end of the load
         * waits with it. That end would back the page, which then stays private for good. */
        process.activity.wants_finish = partial_pages_flush_begun(terms) == RESULT_OFFERED;
        process.activity.is_whole = false;
    }
    if (kind == SETTLE_COMMIT)
        process.activity.open_until = 0;
    const CUresult trimmed = trim_slabs(terms);
    process.activity.wants_finish |= trimmed != CUDA_SUCCESS;
    if (trimmed != CUDA_SUCCESS)
        return trimmed;
    CUresult result = trial_is_pending(NULL) ? round_begin() : CUDA_SUCCESS;
    observations_judge();
    round_count();
    const bool any = result == CUDA_SUCCESS && choose(kind);
    if (result == CUDA_SUCCESS && kind != SETTLE_RETRY && kind != SETTLE_WANTED)
        process.activity.first_trial = 0;
    if (any)
        result = share_chosen(kind, start, terms);
    if (result != CUDA_SUCCESS) {
        process.activity.wants_finish |= wanted_finish;
        return result;
    }

    /* If uploads went on meanwhile, the model is not whole yet. */
    const bool finished = kind == SETTLE_FINISH && !process.activity.wants_finish;
    if (kind == SETTLE_COMMIT || !process.activity.wants_finish)
        summary_at_rest();
    if (finished) {
        offers_take_back_left();
        back_the_unwritten(terms);
        summary_of_unparked();
    }
    if (finished || kind == SETTLE_COMMIT) {
        partial_pages_free_buffers();
        /* Before the writer resigns, so that its waiters find the model ready. A sleeper has
         * only a part of it in the pool, and says so when it wakes. */
        if (process.has_shared && !device_first_swapped())
            request_ready();
        /* The keeper holds extents back for us until it hears that nothing is deferred. */
        if (!process.absent_pages)
            request_ping(false, &(struct ping_reply){0});
        settle_end_load();
    }
    return CUDA_SUCCESS;
}

/* `patience` is how long it may wait for the GPU in all. */
static CUresult run_in_job(enum settle_kind kind, int64_t patience, int64_t deadline) {
    if (!arena.size)
        return CUDA_SUCCESS;
    if (process.exiting)
        return CUDA_ERROR_DEINITIALIZED;
    DRIVER_LOCK_SCOPE;
    rest_set_terms((struct rest_terms){.each = kind == SETTLE_COMMIT ? COMMIT_PATIENCE : FOREVER,
                                       .in_all = patience,
                                       .in_background = kind < SETTLE_QUESTION});
    const CUresult result = run(kind, terms_until(deadline));
    rest_waited = 0;
    return result;
}

CUresult settle_in_job(enum settle_kind kind) {
    const int64_t deadline =
        clock_now() + (kind == SETTLE_COMMIT ? COMMIT_PATIENCE : CALL_PATIENCE);
    CUresult result = CUDA_SUCCESS;
    while ((result = run_in_job(kind, FOREVER, deadline)) == RESULT_BUSY && kind == SETTLE_COMMIT &&
           !capture_open_on_this_thread() && clock_now() < deadline)
        clock_sleep(POLL_INTERVAL);
    return result;
}

void settle_on_demand(int64_t deadline) {
    JOB_SCOPE;
    run_in_job(SETTLE_ON_DEMAND, LONGEST_DRAIN, deadline);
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
    run_in_job(SETTLE_QUESTION, patience, deadline);
    job_end();
}

bool settle_at_exit(void) {
    if (!arena.size || !offers_are_urgent())
        return true;
    if (!memory_lock_within(EXIT_PATIENCE))
        return false;
    RELAXED_CAPTURE_SCOPE;
    complete_pages(terms_until(clock_now()));
    offers_update();
    memory_unlock();
    return true;
}
