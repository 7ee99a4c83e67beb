/* Out-of-memory from one of the driver's own allocators. */
#include "shim/calls/memory/memory.h"
#include "shim/calls/slow_path.h"
#include "shim/member/heartbeat.h"
#include "shim/sync/lock.h"

struct attempt *attempt_set_device(struct attempt *attempt, CUdevice device) {
    CALL_SCOPE;
    LOCK_SCOPE;
    attempt->device = device_get(device);
    return attempt;
}

void attempt_default_device(struct attempt *attempt) {
    CUdevice ordinal = 0;
    if (attempt->device || driver.cuCtxGetDevice(&ordinal) != CUDA_SUCCESS)
        return;
    /* Without the lock where possible, since a launch calls this inside the gate. */
    attempt->device = device_find(ordinal);
    if (!attempt->device && !attempt->in_gate)
        attempt_set_device(attempt, ordinal);
}

static bool make_room(struct attempt *attempt) {
    attempt_default_device(attempt);
    if (!attempt->device)
        return false;
    /* Without a row, it has no place in the queue. */
    if (!attempt->deadline && !attempt->in_gate && settings.mode != MODE_TRACE &&
        neighbours_yieldable(attempt->device->id))
        heartbeat_join(false, &(struct failure){""});
    if (!attempt->deadline)
        attempt->deadline = clock_now() + CALL_PATIENCE;
    if (pressure_relieve(&attempt->pressure, attempt->device, attempt->bytes, attempt->deadline))
        return true;
    if (attempt->reclaimed || attempt->in_gate)
        return false;
    attempt->reclaimed = true;
    return slow_path_reclaim(true, attempt->deadline);
}

bool attempt_make_room(struct attempt *attempt) {
    CALL_SCOPE;
    const bool tries_again = make_room(attempt);
    if (!tries_again)
        pressure_end_call();
    return tries_again;
}
