/* A trial is a launch that passes a pointer to weights in a slot of which nothing is known. The
 * weights are made private, the kernel runs alone on the GPU, and they are compared. If nothing
 * changed, the shared extents are mapped back and the slot is trusted, all before the launch
 * returns. A kernel that does not end in time is judged when the GPU is next at rest.
 *
 * A process has one trial at a time. One that needs copies also holds its GPU's turn, so that the
 * whole pool has one set of copies at a time, and neighbours know that memory is coming back. */
#pragma once

#include "shim/guard/target.h"

/* Called with no earlier trial. On success it has taken over the targets and closed the gate, and
 * the caller keeps the lock until it has launched and called trial_end(). */
CUresult trial_begin(struct targets targets, struct terms terms);

/* Opens the gate. `launched` is false if the driver refused the launch. */
void trial_end(bool launched);

/* Whether the running trial takes GPU memory. */
bool trial_has_copies(void);

/* Whether a trial is waiting for its kernel to end: any, or one that reaches this allocation. */
bool trial_is_pending(const struct allocation *allocation);

/* Judges that trial, if there is one. Needs a drained GPU. */
void trial_judge_pending(void);

/* After that drain: tells the pool, and releases the copies. */
void trial_tidy(void);

/* Both, while one is pending, before another launch through untrusted slots. If the GPU does not
 * come to rest, and that launch reaches the same memory, the trial proves nothing. */
void trial_make_way(struct targets targets);

/* Takes the turn of this GPU, or gives RESULT_BUSY. With `last` it goes on without. */
CUresult trial_take_turn(struct device *device, struct terms terms);

/* Unless a trial still needs it, or copies wait for the next try. */
void trial_end_turn(void);

/* The call will not try again, so those copies go, and the turn with them. */
void trial_end_tries(void);
