/* Start-up, the ways in which sharing ends early, and the rare things that are left to do when the
 * driver's call has returned. */
#include "shim/calls/calls.h"

#include <pthread.h>

#include "shim/calls/copies/copies.h"
#include "shim/calls/ipc/ipc.h"
#include "shim/calls/memory/memory.h"
#include "shim/guard/observe.h"
#include "shim/guard/trial.h"
#include "shim/space/backing.h"
#include "shim/sync/process.h"

static const char *_Atomic unseen_dma;

/* CUDA does not work in the child of a process that has used it, and our threads and mappings are
 * gone there. The child of one that has only loaded the driver starts afresh. */
static void after_fork_in_child(void) {
    if (!devices)
        return;
    memory_active = false;
    client_forget();
    ipc_forget_process();
}

void memory_start(const char *missing) {
    settings_load();
    trace_configure();
    if (settings.mode == MODE_OFF)
        return;
    if (missing) {
        log_warn("the driver has no %s, and CUDA 11.8 is the oldest that weightpool knows; memory "
                 "stays private",
                 missing);
        return;
    }
    process.sharing = settings.mode != MODE_TRACE;
    pthread_atfork(NULL, NULL, after_fork_in_child);
    memory_active = true;
    if (unseen_dma)
        memory_dma_unseen(unseen_dma);
}

/* One allocation that cannot be made private must not leave the others shared. */
static CUresult pin_everything(void *argument, struct terms terms) {
    (void)argument;
    CUresult result = CUDA_SUCCESS;
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        const CUresult pinned =
            next->life == ALLOCATION_LIVE ? backing_pin(next, terms) : CUDA_SUCCESS;
        result = result == CUDA_SUCCESS ? pinned : result;
    }
    return result;
}

static void stop_sharing(const struct failure *cause) {
    if (!memory_active || !atomic_exchange(&process.sharing, false))
        return;
    trouble_note(cause);
    const CUresult result = arena.size ? slow_path(NULL, pin_everything, NULL) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS) {
        trouble_report(cause);
        return;
    }
    struct failure failure;
    fail(&failure,
         "%.300s, and some weights could not be made private (%s), so a write to them will fault",
         cause->text, driver_error_name(result));
    trouble_note(&failure);
    log_warn("%s; WEIGHTPOOL_MODE=off avoids this", failure.text);
}

void memory_disable_sharing(const char *name, int version) {
    CALL_SCOPE;
    struct failure failure;
    fail(&failure, "the driver's %s of CUDA %d.%d is a variant that this weightpool does not know",
         name, version / 1000, version % 1000 / 10);
    stop_sharing(&failure);
}

void memory_dma_unseen(const char *symbol) {
    unseen_dma = symbol;
    CALL_SCOPE;
    struct failure failure;
    fail(&failure, "the program has looked up a second %s, whose DMA weightpool cannot see",
         symbol);
    stop_sharing(&failure);
}

void memory_launch_unseen(void) {
    CALL_SCOPE;
    stop_sharing(&(struct failure){"the program launches with cuLaunch or cuLaunchGrid, whose "
                                   "arguments the guard cannot see"});
}

static void end_trial(struct call *call, bool launched) {
    {
        CALL_SCOPE;
        RELAXED_CAPTURE_SCOPE;
        trial_end(launched);
        call->in_trial = false;
        call->lane = gate_enter();
        memory_unlock();
    }
    pthread_setcancelstate(call->cancel_state, NULL);
}

static void end_observation(struct call *call, bool launched) {
    if (!call->observation)
        return;
    CALL_SCOPE;
    observation_end(call->observation, launched);
    call->observation = NULL;
}

bool memory_make_room_for_launch(struct call *call, struct attempt *attempt) {
    end_observation(call, false);
    const bool had_copies = call->in_trial && trial_has_copies();
    if (call->in_trial)
        end_trial(call, false);
    /* Not even host memory could stand in for the copies. Most kernels only read, and succeed. */
    if (had_copies && call->needs_card)
        return true;
    /* Room is made under the lock, and often with a drain. */
    call_leave_gate(call);
    if (attempt_make_room(attempt))
        return true;
    pressure_end_call();
    call->needs_card = had_copies;
    return had_copies;
}

CUresult memory_finish_call_slowly(struct call *call, CUresult result) {
    if (result == RESULT_DONE)
        result = CUDA_SUCCESS;
    if (call->in_trial)
        end_trial(call, result == CUDA_SUCCESS);
    end_observation(call, result == CUDA_SUCCESS);
    call_leave_gate(call);
    if (call->upload)
        upload_finish(call->upload);
    return trouble_explain_fault(result);
}
