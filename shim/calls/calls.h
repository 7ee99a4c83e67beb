/* What the hooks call. Each subfolder has the header for its part of preload/entries/, and
 * scripts/check-layers.sh has the order in which they may call each other. A call first checks,
 * inside the gate and without a lock, whether the driver can have it as it is. Only if not does it
 * go through slow_path() to the layers below.
 *
 * Everything here is thread-safe, and leaves errno alone. A stream is never NULL here: the hook
 * has put the legacy or the per-thread stream in its place.
 *
 * May call: base, settings, gpu, rules, digest, arbiter, trace, client, sync, space, load, guard,
 * find, settle, member.
 *
 * Lock: called with none held. Each function takes what it needs. */
#pragma once

#include "shim/space/allocation.h"
#include "shim/sync/capture.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

/* Start-up */

/* Once, when the driver is bound. `missing` is a required symbol that it lacks, or NULL. */
void memory_start(const char *missing);

/* The program is about to get a call that may write to the GPU unseen. */
void memory_disable_sharing(const char *name, int version);

/* The same for a call that registers memory for DMA. It may come before memory_start(). */
void memory_dma_unseen(const char *symbol);

/* It is about to launch a kernel whose arguments were set by earlier calls. */
void memory_launch_unseen(void);

/* Work for the GPU
 *
 * A hook calls one memory_before_*(). On CUDA_SUCCESS it makes the driver's call. Whatever
 * happened, it returns what memory_finish_call() makes of the result. */

struct call {
    struct gate_lane *lane;
    struct upload *upload;
    struct observation *observation;
    bool in_trial;    /* this thread holds the memory lock, and has closed the gate */
    int cancel_state; /* from before the trial */
    bool refused;     /* by us, so the driver must not get it */
    bool needs_card;  /* the launch ran out of memory beside its trial's copies */
};

static inline void call_leave_gate(struct call *call) {
    if (call->lane)
        gate_leave(call->lane);
    call->lane = NULL;
}

struct attempt;

/* The driver's launch has run out of memory. Returns whether to make it again. If the call has left
 * the gate, memory_before_*() comes first. */
bool memory_make_room_for_launch(struct call *call, struct attempt *attempt);

CUresult memory_finish_call_slowly(struct call *call, CUresult result);

static inline CUresult memory_finish_call(struct call *call, CUresult result) {
    if (UNLIKELY(result != CUDA_SUCCESS || call->upload || call->observation || call->in_trial))
        return memory_finish_call_slowly(call, result);
    if (call->lane)
        gate_leave(call->lane);
    return result;
}

/* The slow path: the way in for a call of the program that has to change pages first. */

/* Runs under the lock, and may run again after RESULT_BUSY or out-of-memory. */
typedef CUresult slow_step(void *argument, struct terms terms);

/* Called without the lock. If `call` is inside the gate, it leaves first. On success it is inside,
 * and has been since the step ran, so what the step arranged still holds. Or the step has begun a
 * trial, and memory_finish_call() lets go of the lock. `call` may be NULL. */
CUresult slow_path(struct call *call, slow_step *run, void *argument);

/* Called without the lock: frees what this process holds and no longer needs. Returns whether
 * there can have been any. With `patient` it waits for frees that are under way, until the
 * deadline. */
bool slow_path_reclaim(bool patient, int64_t deadline);
