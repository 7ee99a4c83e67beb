/* The rare things that are left to do when the driver's call has returned. */
#include "shim/calls/calls.h"
#include "shim/calls/copies/upload.h"
#include "shim/guard/trial.h"
#include "shim/sync/trouble.h"

CUresult memory_finish_call_slowly(struct call *call, CUresult result) {
    if (result == RESULT_DONE)
        result = CUDA_SUCCESS;
    /* Before leaving the gate, after which a settle could judge the trial. */
    if (result != CUDA_SUCCESS && call->began_trial)
        trial_note_failed_launch();
    if (call->lane)
        gate_leave(call->lane);
    if (call->upload)
        upload_finish(call->upload);
    return trouble_explain_fault(result);
}
