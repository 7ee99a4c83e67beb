/* The way in for a call of the program that has to change pages first. */
#ifndef WEIGHTPOOL_CALLS_SLOW_PATH_H
#define WEIGHTPOOL_CALLS_SLOW_PATH_H

#include "shim/calls/calls.h"

/* Runs under the lock, and may run again after RESULT_BUSY or out-of-memory. With `last`, nothing
 * more will be done to help it. */
typedef CUresult slow_step(void *argument, bool last);

/* Called without the lock. If `call` is inside the gate, it leaves first. On success it is inside,
 * and has been since the step ran, so what the step arranged still holds. `call` may be NULL. */
CUresult slow_path(struct call *call, slow_step *step, void *argument);

/* Called without the lock: frees what this process holds and no longer needs. Returns whether
 * there can have been any. With `patient` it waits for stream-ordered frees. */
bool slow_path_reclaim(bool patient);

#endif
