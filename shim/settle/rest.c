#include "shim/settle/rest.h"

#include "shim/guard/observe.h"
#include "shim/guard/trial.h"
#include "shim/settle/settle.h"
#include "shim/space/release.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

_Atomic int64_t rest_waited;

static struct rest_terms terms;
/* The first and the last moment of the present run of waits. */
static int64_t busy_since, busy_until;

void rest_set_terms(struct rest_terms new_terms) {
    terms = new_terms;
    rest_waited = 0;
}

static bool must_stop(void) {
    return process.exiting || capture_open_on_this_thread() ||
           (terms.in_background && job_is_in_the_way());
}

bool rest_may_wait_on(void) {
    return terms.in_background && !must_stop();
}

static void note_busy(int64_t now) {
    /* A first launch that compiles its kernel is part of the load. */
    if (now - busy_until > LONGEST_DRAIN + QUIET_TIME || gate_holds_slow_call())
        busy_since = now;
    busy_until = now;
    if (now - busy_since < WRITER_BUSY_LIMIT)
        return;
    settle_end_load();
    if (FIRST_TIME())
        log_info("weights stay private for now: sharing them needs a moment in which %s",
                 capture_any_open() ? "no stream capture is open"
                                    : "the GPU has no work of this process");
}

static CUresult try_to_drain(int64_t deadline) {
    /* While it backs off, it takes only a GPU that is idle already. */
    const bool backs_off = terms.in_background && drain_backs_off();
    if (gate_holds_slow_call() || (backs_off && fence_running_since() != FOREVER)) {
        UNLOCKED_SCOPE;
        clock_sleep(backs_off ? WORKER_TICK : CALL_RETRY_INTERVAL);
        return RESULT_BUSY;
    }
    const int64_t until = clock_now() + (backs_off ? CALL_RETRY_INTERVAL : WORKER_TICK);
    return drain_await_lull(MIN(until, deadline)) ? drain_begin() : RESULT_BUSY;
}

static CUresult drain_or_note_busy(int64_t deadline) {
    const CUresult result = try_to_drain(deadline);
    if (result == RESULT_BUSY)
        note_busy(clock_now());
    else
        busy_until = 0;
    return result;
}

static CUresult keep_trying(CUresult (*attempt)(int64_t), int64_t patience) {
    const int64_t start = clock_now(), waited = rest_waited;
    const int64_t deadline = start + MIN(MIN(patience, terms.each), terms.in_all - waited);
    for (;;) {
        const CUresult result = attempt(deadline);
        const int64_t now = clock_now();
        rest_waited = waited + now - start;
        if (result != RESULT_BUSY || now >= deadline || must_stop())
            return result;
        release_reap();
    }
}

CUresult rest_scope_begin(int64_t patience) {
    return keep_trying(drain_or_note_busy, patience);
}

static uint64_t awaited_fence;

static CUresult try_to_pass_fence(int64_t deadline) {
    if (fence_next() == awaited_fence)
        fence_begin();
    const bool is_running = fence_running_since() != FOREVER;
    UNLOCKED_SCOPE;
    const CUresult result = fence_await(MIN(clock_now() + WORKER_TICK, deadline));
    if (fence_has_passed(awaited_fence))
        return CUDA_SUCCESS;
    if (!is_running)
        clock_sleep(CALL_RETRY_INTERVAL);
    if (fence_running_since() == FOREVER)
        awaited_fence = fence_next();
    return result == CUDA_SUCCESS ? RESULT_BUSY : result;
}

CUresult rest_await_queued_work(int64_t patience) {
    awaited_fence = fence_next();
    return keep_trying(try_to_pass_fence, patience);
}

void round_count(void) {
    process.round++;
    process.epoch++;
}

static CUresult begin_round_at_rest(void) {
    /* Nothing is done yet, so the background thread had better look again what is due. */
    REST_SCOPE(rested, rest_may_wait_on() ? QUIET_TIME : FOREVER);
    if (rested != CUDA_SUCCESS)
        return rested;
    trial_judge_pending();
    round_count();
    return CUDA_SUCCESS;
}

CUresult round_begin(void) {
    const CUresult result = begin_round_at_rest();
    trial_tidy();
    observations_judge();
    return result;
}
