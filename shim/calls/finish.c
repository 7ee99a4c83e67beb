/* The rare things that are left to do when the driver's call has returned. */
#include <pthread.h>

#include "shim/calls/calls.h"
#include "shim/calls/copies/upload.h"
#include "shim/calls/memory/memory.h"
#include "shim/guard/observe.h"
#include "shim/guard/trial.h"
#include "shim/sync/lock.h"
#include "shim/sync/trouble.h"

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
    /* While it waits for a turn, the process may have to yield, which closes the gate. */
    if (!call->in_trial && call->lane && settings.swaps) {
        gate_leave(call->lane);
        call->lane = NULL;
    }
    if (!call->in_trial)
        return attempt_make_room(attempt);
    const bool had_copies = trial_has_copies();
    end_trial(call, false);
    /* Not even host memory could stand in for the copies. Most kernels only read, and succeed. */
    if (had_copies && call->needs_card)
        return true;
    gate_leave(call->lane);
    call->lane = NULL;
    if (attempt_make_room(attempt))
        return true;
    call->needs_card = had_copies;
    return had_copies;
}

CUresult memory_finish_call_slowly(struct call *call, CUresult result) {
    if (result == RESULT_DONE)
        result = CUDA_SUCCESS;
    if (call->in_trial)
        end_trial(call, result == CUDA_SUCCESS);
    end_observation(call, result == CUDA_SUCCESS);
    if (call->lane)
        gate_leave(call->lane);
    if (call->upload)
        upload_finish(call->upload);
    return trouble_explain_fault(result);
}
