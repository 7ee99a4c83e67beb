/* Runs a step of a call under the lock, and again while waiting or making room can help. */
#include "shim/calls/calls.h"

#include <pthread.h>

#include "shim/guard/observe.h"
#include "shim/guard/trial.h"
#include "shim/settle/settle.h"
#include "shim/space/pressure.h"
#include "shim/space/release.h"
#include "shim/sync/drain.h"

bool slow_path_reclaim(bool patient, int64_t deadline) {
    if (!arena.size)
        return false;
    /* The driver's pool would reuse such memory in stream order, however long the queue is. */
    const int64_t latest = deadline + MAX(settings.timeout - CALL_PATIENCE, 0);
    for (bool waiting = true; waiting; clock_sleep(waiting ? CALL_RETRY_INTERVAL : 0)) {
        DRIVER_LOCK_SCOPE;
        waiting = release_reap() && patient && clock_now() < latest;
        if (waiting && clock_now() >= deadline && FIRST_TIME())
            log_info("an allocation waits for memory that is freed behind work on the GPU");
    }
    if (patient)
        settle_on_demand(deadline);
    else
        settle_unless_busy(deadline);
    return true;
}

static void await_lull(int64_t deadline) {
    DRIVER_LOCK_SCOPE;
    /* What is in the way may also be a neighbour's trial. */
    if (fence_running_since() == FOREVER) {
        UNLOCKED_SCOPE;
        clock_sleep(CALL_RETRY_INTERVAL);
    }
    drain_await_lull(deadline);
}

static void give_up(void) {
    DRIVER_LOCK_SCOPE;
    trial_end_tries();
    if (FIRST_TIME())
        log_warn("a write to shared weights failed: they cannot be made private while %s; "
                 "weightpool_exclude() or WEIGHTPOOL_MODE=off avoids this",
                 capture_any_open() ? "a stream capture is open" : "a kernel keeps running");
}

/* The process may have fallen asleep while this thread did not have the lock. */
static void await_wake(void) {
    for (gate_knock(); gate_flags & GATE_ASLEEP;) {
        UNLOCKED_SCOPE;
        gate_knock();
    }
}

/* Runs the step again for as long as neighbours make the room that it lacks. */
static CUresult run_with_room(slow_step *run, void *argument, struct terms terms) {
    for (int tries = 0;; tries++) {
        await_wake();
        const CUresult result = run(argument, terms);
        struct device *device = devices;
        while (device && !device->awaited_bytes)
            device = device->next;
        const uint64_t bytes = device ? device->awaited_bytes : 0;
        if (device)
            device->awaited_bytes = 0;
        if (result != CUDA_ERROR_OUT_OF_MEMORY || !bytes ||
            !pressure_await_room(device, bytes, true, terms) || tries == MAX_ITEMS)
            return result;
    }
}

/* The gate is entered under the lock, so that nothing is remapped between the step and the call.
 * A trial keeps the lock itself. */
static CUresult run_locked(struct call *call, slow_step *run, void *argument, struct terms terms) {
    memory_lock();
    RELAXED_CAPTURE_SCOPE;
    terms.host = call && call->needs_card ? HOST_FIRST : terms.last ? HOST_IF_FULL : HOST_NOT_YET;
    const CUresult result = run_with_room(run, argument, terms);
    if (call && call->in_trial)
        return result;
    if (result != RESULT_BUSY)
        trial_end_tries();
    if (result == CUDA_SUCCESS && call) {
        call->lane = gate_enter();
        call->lane->came_slowly = true;
    }
    memory_unlock();
    if (call && call->observation)
        observation_begin(call->observation);
    return result;
}

static CUresult run_until_done(struct call *call, slow_step *run, void *argument) {
    CALL_SCOPE;
    if (call)
        call_leave_gate(call);
    gate_knock();
    bool was_busy = false;
    for (struct terms terms = {.deadline = clock_now() + CALL_PATIENCE};;) {
        /* Read before the step too: a step that returned busy expects another try. */
        const bool hopeful = drain_is_worth_waiting(terms.deadline, true);
        const CUresult result = run_locked(call, run, argument, terms);
        if (result == RESULT_OFFERED) {
            election_waiting++;
            clock_sleep(CALL_RETRY_INTERVAL);
            election_waiting--;
            terms.deadline = clock_now() + CALL_PATIENCE;
            continue;
        }
        if (result == RESULT_BUSY && (hopeful || drain_is_worth_waiting(terms.deadline, true))) {
            was_busy = true;
            if (clock_now() >= terms.deadline && FIRST_TIME())
                log_info("a write to shared weights waits for the work that this process has "
                         "queued on the GPU");
            await_lull(clock_now() + WORKER_TICK);
            continue;
        }
        if (terms.last || (result != RESULT_BUSY && result != CUDA_ERROR_OUT_OF_MEMORY)) {
            if (call)
                call->refused = result != CUDA_SUCCESS;
            if (result == RESULT_BUSY)
                give_up();
            return result == RESULT_BUSY ? RESULT_GAVE_UP : result;
        }
        if (result == CUDA_ERROR_OUT_OF_MEMORY) {
            slow_path_reclaim(true, terms.deadline);
            if (was_busy)
                await_lull(MIN(terms.deadline, fence_running_since() + CALL_PATIENCE));
        }
        terms.last = true;
    }
}

CUresult slow_path(struct call *call, slow_step *run, void *argument) {
    const CUresult result = run_until_done(call, run, argument);
    pressure_end_call();
    if (call && call->in_trial)
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
    return result;
}
