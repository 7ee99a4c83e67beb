#include "shim/calls/slow_path.h"

#include <stdatomic.h>

#include "shim/settle/settle.h"
#include "shim/space/release.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/process.h"

#define BUSY_PATIENCE (10 * SECOND)
#define RETRY_INTERVAL 2

bool slow_path_reclaim(bool patient) {
    if (!arena.size)
        return false;
    /* The driver's pool would reuse such memory in stream order, without waiting. */
    const int64_t deadline = clock_now() + BUSY_PATIENCE;
    for (bool waiting = true; waiting; clock_sleep(waiting ? RETRY_INTERVAL : 0)) {
        core_lock();
        waiting = release_reap() && patient && clock_now() < deadline;
        core_unlock();
    }
    settle(SETTLE_ON_DEMAND);
    return true;
}

static bool worth_waiting(int64_t start) {
    return !capture_open_on_this_thread() &&
           clock_now() < MIN(start, drain_stuck_since()) + BUSY_PATIENCE;
}

static void explain_giving_up(void) {
    static _Atomic bool explained;
    if (!atomic_exchange(&explained, true))
        log_warn("a write to shared weights failed: they cannot be made private while %s; "
                 "weightpool_exclude() or WEIGHTPOOL_MODE=off avoids this",
                 capture_any_open() ? "a stream capture is open" : "a kernel keeps running");
}

CUresult slow_path(struct call *call, slow_step *step, void *argument) {
    SLOW_PATH_SCOPE;
    if (call && call->lane) {
        gate_leave(call->lane);
        call->lane = NULL;
    }
    const int64_t start = clock_now();
    for (bool last = false;;) {
        core_lock();
        CUresult result = step(argument, last);
        if (result == CUDA_SUCCESS && call)
            call->lane = gate_enter();
        core_unlock();

        if (last || (result != RESULT_BUSY && result != CUDA_ERROR_OUT_OF_MEMORY)) {
            if (call)
                call->refused = result != CUDA_SUCCESS;
            if (result == RESULT_BUSY)
                explain_giving_up();
            return result == RESULT_BUSY ? RESULT_GAVE_UP : result;
        }
        if (result == RESULT_BUSY) {
            last = !worth_waiting(start);
            clock_sleep(last ? 0 : RETRY_INTERVAL);
        } else {
            slow_path_reclaim(true);
            last = true;
        }
    }
}
