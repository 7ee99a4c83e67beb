#include "shim/sync/drain.h"

#include <pthread.h>

#include "shim/base/thread.h"
#include "shim/rules/thresholds.h"
#include "shim/settings.h"
#include "shim/sync/capture.h"
#include "shim/sync/fence.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"

static int64_t allowance = SHORTEST_DRAIN;
static uint64_t holdups_before; /* the last closing */
static _Atomic int64_t backs_off_until;

/* Somebody will close the gate as soon as the running fence has passed. */
static struct {
    struct monitor monitor;
    _Atomic int64_t wanted_until;
    uint64_t closings;
} lull = {.monitor.mutex = PTHREAD_MUTEX_INITIALIZER};

static void want_lull(int64_t until) {
    MUTEX_SCOPE(&lull.monitor.mutex);
    lull.wanted_until = until;
}

static void note_closing(void) {
    MUTEX_SCOPE(&lull.monitor.mutex);
    lull.wanted_until = 0;
    lull.closings++;
    monitor_wake(&lull.monitor);
}

static void hold_still(int64_t deadline) {
    CALL_SCOPE;
    MUTEX_SCOPE(&lull.monitor.mutex);
    for (const uint64_t closings = lull.closings; lull.wanted_until && lull.closings == closings;)
        if (!monitor_wait(&lull.monitor, deadline))
            return;
}

CUresult drain_after_synchronize(CUresult result) {
    static THREAD_LOCAL int64_t last;
    const int64_t now = clock_now(), pause = MIN((now - last) / STALL_SHARE, LONGEST_LULL);
    last = now;
    if (UNLIKELY(now < lull.wanted_until) && pause && result == CUDA_SUCCESS)
        hold_still(now + pause);
    return result;
}

bool drain_await_lull(int64_t deadline) {
    const bool begun = fence_running_since() != FOREVER || fence_begin() != RESULT_BUSY;
    UNLOCKED_SCOPE;
    if (!begun) {
        clock_sleep(CALL_RETRY_INTERVAL);
        return false;
    }
    want_lull(deadline + LONGEST_LULL);
    const bool passed = fence_await(deadline) != RESULT_BUSY;
    if (passed)
        want_lull(clock_now() + LONGEST_LULL);
    return passed;
}

static CUresult synchronize_all(int64_t deadline) {
    const CUresult result = fence_begin();
    return result == CUDA_SUCCESS ? fence_await(deadline) : result;
}

static CUresult account(CUresult result, int64_t start) {
    const int64_t now = clock_now();
    if (result == RESULT_BUSY && gate_holdups != holdups_before)
        backs_off_until =
            MAX(backs_off_until, now - STALL_SHARE * STALL_CREDIT) + STALL_SHARE * (now - start);
    allowance = result == RESULT_BUSY ? MIN(2 * allowance, LONGEST_DRAIN)
                                      : MAX(allowance - allowance / 8, SHORTEST_DRAIN);
    return result;
}

CUresult drain_begin(void) {
    /* While the work that outlasted the last fence still runs, closing the gate would only stall.
     */
    if (!fence_await_recent() || !fence_is_possible())
        return RESULT_BUSY;
    const int64_t start = clock_now(), deadline = start + allowance;
    holdups_before = gate_holdups;
    const bool closed = gate_close(deadline);
    note_closing();
    const CUresult result = closed ? synchronize_all(deadline) : RESULT_BUSY;
    if (result != CUDA_SUCCESS)
        gate_open();
    return account(result, start);
}

CUresult drain_again(void) {
    const int64_t start = clock_now();
    return account(synchronize_all(start + allowance), start);
}

void drain_end(void) {
    gate_open();
}

void drain_scope_end(const CUresult *drained) {
    if (*drained == CUDA_SUCCESS)
        gate_open();
}

bool drain_once(void) {
    DRAIN_SCOPE(drained);
    return drained == CUDA_SUCCESS;
}

bool drain_backs_off(void) {
    return clock_now() < backs_off_until;
}

void drain_await_idle(void) {
    fence_await(clock_now() + LONGEST_DRAIN);
}

bool drain_is_worth_waiting(int64_t deadline, bool is_needed) {
    const int64_t longer = is_needed ? MAX(settings.timeout - CALL_PATIENCE, 0) : 0;
    return !capture_open_on_this_thread() &&
           clock_now() - longer < MIN(deadline, fence_running_since() + CALL_PATIENCE);
}
