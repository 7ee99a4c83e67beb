/* An observation is the trial of a launch that reaches only writable memory. It needs no copy and
 * no drain: the memory is digested before and after, in the launch's own stream, and the two are
 * compared once they have run. So an owner knows its kernels by the time that it seals. */
#pragma once

#include "shim/guard/target.h"

struct observation;

/* It needs the digest kernel in the launch's context, and memory of that GPU. */
bool observation_is_possible(struct targets targets);

/* Takes over the targets, unless it returns NULL. A launch that cannot be observed now is safe all
 * the same, and its slots stay unknown. */
struct observation *observation_plan(struct targets targets, CUstream stream);

/* Around the driver's launch, inside the gate and without the lock. */
void observation_begin(struct observation *observation);
void observation_end(struct observation *observation, bool launched);

/* Those whose launch has run. */
void observations_judge(void);

/* Their digests and events have gone with it. */
void observations_forget_context(CUcontext context);
