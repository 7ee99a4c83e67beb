/* The rare things that are left to do when the driver's call has returned. */
#include "shim/calls/calls.h"
#include "shim/calls/copies/upload.h"
#include "shim/guard/trial.h"

CUresult memory_check_fault(CUresult result) {
    static _Atomic bool explained;
    if (result == CUDA_ERROR_ILLEGAL_ADDRESS && (core.has_shared || core.absent_pages) &&
        !atomic_exchange(&explained, true))
        log_warn("a kernel met an illegal address; it may have written to shared weights, which "
                 "are read-only, where the guard could not help; %sWEIGHTPOOL_MODE=off avoids that",
                 settings.guard ? "" : "WEIGHTPOOL_GUARD=on or ");
    return result;
}

CUresult memory_after_slowly(struct call *call, CUresult result) {
    if (result == MEMORY_DONE)
        result = CUDA_SUCCESS;
    /* Before leaving the gate, after which a settle could judge the trial. */
    if (result != CUDA_SUCCESS && call->began_trial)
        trial_note_failed_launch();
    if (call->lane)
        gate_leave(call->lane);
    if (call->upload)
        upload_finish(call->upload);
    return memory_check_fault(result);
}
