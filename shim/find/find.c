#include "shim/find/find.h"

#include <inttypes.h>

#include "shim/client/requests.h"
#include "shim/find/candidates.h"
#include "shim/settings.h"
#include "shim/space/readback.h"
#include "shim/sync/drain.h"
#include "shim/sync/lock.h"
#include "shim/trace/trace.h"

static struct {
    int64_t period_ends, rests_until;
    const struct kernel *newest_kernel; /* when listening last began */
    unsigned fruitless;                 /* periods in a row with launches and no progress */
    bool looks_due;
    bool advancing;     /* some candidate came nearer to its second look in the last period */
    unsigned unclaimed; /* the periods that have begun since one was confirmed, or 0 */
    /* Of this period. */
    struct looking_work work;
    uint64_t found_bytes;
} finder;

/* Since the last period ended. */
static struct {
    _Atomic uint64_t launches;
    _Atomic bool blind; /* the pointers of some could not be seen */
} heard;

static void hear_pointer(const struct kernel *kernel, uint16_t word, CUdeviceptr address,
                         enum claim claim, bool is_meant) {
    const enum pointer_use use = verdict_use(kernel->slots[word].evidence, claim,
                                             kernel->slots[word].first_use, kernel->outputs_named);
    if (use == USE_MAY_WRITE)
        tensors_hear(address, 1, OBJECT_TOUCHED);
    else if (use == USE_READS && is_meant)
        tensors_hear(address, 1, OBJECT_READ);
}

static bool hear_word(void *kernel, uint16_t word, CUdeviceptr address) {
    const struct contract *contract = contract_in_force;
    /* cuBLAS's other words only read too, but may be the operands of earlier calls. */
    bool is_meant = !contract;
    for (size_t i = 0; contract && i < LENGTH(contract->inputs); i++)
        is_meant |= address == contract->inputs[i];
    hear_pointer(kernel, word, address, contract ? contract_claim(contract, address) : CLAIM_NONE,
                 is_meant);
    return true;
}

void hear_launch(const struct kernel *kernel, void **parameters, void **extra) {
    atomic_fetch_add_explicit(&heard.launches, 1, memory_order_relaxed);
    if (kernel->opaque)
        heard.blind = true;
    else
        kernel_scan(kernel, parameters, extra, hear_word, (void *)kernel);
}

void hear_uses(const struct uses *uses) {
    heard.launches += MAX(uses->count, 1);
    if (uses->opaque || uses->starved)
        heard.blind = true;
    for (const struct use *use = uses->items; use < uses->items + uses->count; use++)
        if (use->kernel)
            hear_pointer(use->kernel, use->word, use->span.address, use->claim, !use->may_not_run);
        else if (use->span.access != ACCESS_READ)
            tensors_hear(use->span.address, use->span.size, OBJECT_TOUCHED);
}

/* Less than a model is never committed, so it is not worth a look. */
static bool add_up_to_model(bool (*test)(struct watch)) {
    uint64_t bytes = 0;
    EACH_CANDIDATE (candidate) {
        const uint32_t pages =
            candidate->found_pages + (test(candidate->watch) ? candidate->open_pages : 0);
        bytes += MIN(pages_bytes(pages), candidate->end - candidate->first);
    }
    return burst_is_model(bytes);
}

static bool may_be_weights(struct watch watch) {
    return watch.stage != WATCH_BUFFER;
}

/* A kernel that has never run before may read what nothing has read so far. */
static bool has_news(void) {
    EACH_CANDIDATE (candidate)
        if (candidate->open_pages &&
            (candidate->watch.stage == WATCH_NEW ||
             (candidate->watch.stage == WATCH_UNREAD && finder.newest_kernel != kernels_known)))
            return add_up_to_model(may_be_weights);
    return false;
}

static void begin_listening(void) {
    tensors_listen(true);
    finder.fruitless = 0;
    EACH_CANDIDATE (candidate) {
        if (!candidate->open_pages || watch_is_on(candidate->watch))
            continue;
        objects_take_notes(arena.tensors, candidate_tensor(candidate));
        candidate_apply(candidate, WATCH_LISTENING_BEGINS);
    }
}

static void end_listening(void) {
    tensors_listen(false);
    finder.looks_due = false;
    finder.newest_kernel = kernels_known;
    EACH_CANDIDATE (candidate)
        candidate_apply(candidate, WATCH_LISTENING_ENDS);
}

static void weigh_what_was_heard(void) {
    const uint64_t launches = atomic_exchange(&heard.launches, 0);
    const bool blind = atomic_exchange(&heard.blind, false);
    bool progress = false;
    finder.work.launches += launches;
    finder.advancing = false;
    EACH_CANDIDATE (candidate) {
        if (!watch_is_on(candidate->watch))
            continue;
        const unsigned notes = objects_take_notes(arena.tensors, candidate_tensor(candidate));
        const unsigned reads = candidate->watch.reads;
        if (notes & OBJECT_TOUCHED || blind)
            candidate_apply(candidate, WATCH_IS_TOUCHED);
        else if (notes & OBJECT_READ)
            candidate_apply(candidate, WATCH_IS_READ);
        progress |= candidate->watch.reads > reads;
        finder.advancing |= candidate->watch.reads > reads &&
                            candidate->watch.stage == WATCH_LOOKED &&
                            !watch_wants_look(candidate->watch);
    }
    finder.fruitless = progress ? 0 : finder.fruitless + (launches > 0);
}

/* The pool may know better than a kernel's name. */
static void consult_pool(void) {
    for (struct kernel *kernel = kernels_known; kernel; kernel = kernel->next_known)
        if (!kernel->consulted) {
            slots_consult_pool(kernel);
            memory_lock_yield();
        }
}

/* All that was launched so far has to have run before a look, or it would miss a write. */
static void plan_looks(void) {
    if (!add_up_to_model(watch_was_read))
        return;
    EACH_CANDIDATE (candidate)
        if (watch_wants_look(candidate->watch) && !candidate->fence) {
            candidate->fence = fence_next();
            finder.looks_due = true;
        }
}

static void take_looks(void) {
    consult_pool();
    const int64_t end = clock_now() + WORKER_TICK;
    bool needs_fence = false;
    finder.looks_due = false;
    EACH_CANDIDATE (candidate) {
        if (!candidate->fence)
            continue;
        const bool passed = fence_has_passed(candidate->fence);
        if (passed && clock_now() < end && !process.exiting)
            candidate_look(candidate, &finder.work);
        needs_fence |= !passed;
        finder.looks_due |= candidate->fence != 0;
        if (candidate->watch.stage == WATCH_CONFIRMED && !finder.unclaimed)
            finder.unclaimed = 1;
    }
    readback_free_buffer();
    if (needs_fence)
        fence_begin();
}

/* Together if it can, so that one settle serves them all. */
static void claim(bool at_once) {
    const bool more_to_come = finder.advancing || finder.looks_due;
    if (!finder.unclaimed || (more_to_come && !at_once && finder.unclaimed <= MOST_CLAIM_DELAY))
        return;
    finder.unclaimed = 0;

    const uint64_t bytes = candidates_claim_confirmed();
    finder.found_bytes += bytes;
    /* What it has freed by now was their raw material. */
    if (bytes)
        request_evict_own();
    /* A model that is all found is ready only now. */
    process.activity.wants_finish |= bytes > 0;
}

static bool any_undecided(void) {
    EACH_CANDIDATE (candidate)
        if (watch_is_on(candidate->watch) && candidate->watch.stage != WATCH_CONFIRMED)
            return true;
    return false;
}

static void account(bool was_listening, int64_t now) {
    const struct looking_work work = finder.work;
    const uint64_t cost = looking_cost(work);
    if (cost || was_listening != tensors_are_listened_to())
        TRACE("look",
              "\"listening\":%s,\"launches\":%" PRIu64 ",\"digested_bytes\":%" PRIu64
              ",\"found_bytes\":%" PRIu64 ",\"cost\":%" PRIu64,
              tensors_are_listened_to() ? "true" : "false", work.launches, work.digested_bytes,
              finder.found_bytes, howmany(cost, 1000));
    finder.rests_until = looking_rests_until(finder.rests_until, work, now);
    finder.work = (struct looking_work){0};
    finder.found_bytes = 0;
}

static void end_period(int64_t now) {
    const bool was_listening = tensors_are_listened_to();
    candidates_survey();
    if (was_listening) {
        weigh_what_was_heard();
        plan_looks();
        finder.unclaimed += finder.unclaimed > 0;
        const bool over = finder.fruitless >= FRUITLESS_PERIODS || !any_undecided();
        claim(over);
        if (over)
            end_listening();
    }
    if (now >= looking_rests_until(finder.rests_until, finder.work, now) && has_news())
        begin_listening();
    /* A graph is heard when it is checked again, which is then once in each period. */
    if (tensors_are_listened_to() && (finder.work.launches || !was_listening))
        process.epoch++;
    account(was_listening, now);
    finder.period_ends = now + QUIET_TIME;
}

int64_t find_due_at(void) {
    if (!settings_find_weights() || !arena.size)
        return FOREVER;
    return finder.looks_due ? 0 : finder.period_ends;
}

void find_step(void) {
    if (clock_now() >= finder.period_ends)
        end_period(clock_now());
    if (finder.looks_due) {
        take_looks();
        claim(false);
    }
}
