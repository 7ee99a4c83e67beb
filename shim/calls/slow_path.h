/* The way in for a call of the program that has to change pages first. */
#pragma once

#include "shim/calls/calls.h"
#include "shim/rules/terms.h"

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
