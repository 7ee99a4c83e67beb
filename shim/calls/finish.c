/* The rare things that are left to do when the driver's call has returned. */
#include <pthread.h>

#include "shim/calls/calls.h"
#include "shim/calls/copies/upload.h"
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

bool memory_abandon_trial(struct call *call) {
    if (!call->in_trial || !trial_has_copies())
        return false;
    end_trial(call, false);
    return true;
}

CUresult memory_finish_call_slowly(struct call *call, CUresult result) {
    if (result == RESULT_DONE)
        result = CUDA_SUCCESS;
    if (call->in_trial)
        end_trial(call, result == CUDA_SUCCESS);
    if (call->lane)
        gate_leave(call->lane);
    if (call->upload)
        upload_finish(call->upload);
    return trouble_explain_fault(result);
}
