/* Finds weights that kernels made, where tensor bounds are known. A tensor that outlives a period
 * is a candidate (candidates.h). While there are new ones, launches say what they do to each. One
 * that trusted readers used between two looks, that nothing else touched, and of which no byte
 * changed, is weights. Its pages are claimed, and from then on the guard and the settle treat them
 * like uploaded ones. rules/watch.h has the stages and the budget.
 *
 * May call: base, settings, gpu, rules, trace, client, sync, space, guard.
 *
 * Lock: the memory lock, on the worker alone. Hearing needs no lock. */
#pragma once

#include "shim/guard/uses.h"

/* When find_step() next has anything to do. */
int64_t find_due_at(void);

/* Works for about a tick at most, and lets others have the lock between digests. */
void find_step(void);

/* While tensors_are_listened_to(), these note on each tensor whether a launch reads it through a
 * trusted slot, or may write to it. The first is called inside the gate, and the second for a
 * launch or a graph that took the slow path. */
void hear_launch(const struct kernel *kernel, void **parameters, void **extra);
void hear_uses(const struct uses *uses);
