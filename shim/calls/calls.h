/* What the hooks call. Each subfolder has the header for its part of preload/entries/, and
 * scripts/check-layers.sh has the order in which they may call each other. A call first checks,
 * inside the gate and without a lock, whether the driver can have it as it is. Only if not does it
 * go through slow_path.h to the layers below.
 *
 * Everything here is thread-safe, and leaves errno alone. A stream is never NULL here: the hook
 * has put the legacy or the per-thread stream in its place.
 *
 * May call: base, settings, gpu, rules, digest, arbiter, trace, client, sync, space, load, guard,
 * find, settle, member.
 *
 * Lock: called with none held. Each function takes what it needs. */
#pragma once

#include "shim/gpu/driver.h"
#include "shim/sync/gate.h"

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

struct attempt;

/* The driver's launch has run out of memory. Returns whether to make it again. If that has ended a
 * trial and left the gate, memory_before_*() comes first. */
bool memory_make_room_for_launch(struct call *call, struct attempt *attempt);

CUresult memory_finish_call_slowly(struct call *call, CUresult result);

static inline CUresult memory_finish_call(struct call *call, CUresult result) {
    if (UNLIKELY(result != CUDA_SUCCESS || call->upload || call->observation || call->in_trial))
        return memory_finish_call_slowly(call, result);
    if (call->lane)
        gate_leave(call->lane);
    return result;
}
