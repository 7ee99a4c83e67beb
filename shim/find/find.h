/* Finds weights that kernels made, where tensor bounds are known. A tensor that outlives a period
 * is a candidate (candidates.h). While there are new ones, launches say what they do to each
 * (hearing.h). One that trusted readers used between two looks, that nothing else touched, and of
 * which no byte changed, is weights (look.h). Its pages are claimed, and from then on the guard and
 * the settle treat them like uploaded ones. rules/watch.h has the stages and the budget.
 *
 * May call: base, settings, gpu, rules, trace, client, sync, space, guard.
 *
 * Lock: the memory lock, on the background thread alone. Hearing needs no lock. */
#ifndef WEIGHTPOOL_FIND_FIND_H
#define WEIGHTPOOL_FIND_FIND_H

#include "shim/base/common.h"

/* Whether find_step() has anything to do. Needs no lock. */
bool find_is_due(void);

/* Works for about a tick at most, and lets others have the lock between digests. */
void find_step(void);

#endif
