/* Turns private uploaded pages into shared ones. A settle (this file) reads pages back, has the
 * guard judge its trials, and then commits each run of pages or attaches the pool's copy
 * (share.h, batch.h). It closes the gate only when the GPU is idle (rest.h). A background thread
 * starts one when uploads pause, and summary.h says what came of it.
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, load, guard, find.
 *
 * Lock: settle() takes the settle mutex and the memory lock itself, and lets others have the
 * memory lock between steps. */
#ifndef WEIGHTPOOL_SETTLE_SETTLE_H
#define WEIGHTPOOL_SETTLE_SETTLE_H

#include "shim/space/allocation.h"

/* Called without the lock. One runs at a time, and others wait for it. */
CUresult settle(enum settle_kind kind, int64_t deadline);

/* SETTLE_ON_DEMAND for a mere question, which does not wait for a GPU that is serving. */
void settle_unless_busy(int64_t deadline);

/* move_back_one(), in its turn among settles. Called without the lock. */
bool settle_move_back(void);

/* find_step(), likewise. */
void settle_find(void);

/* SETTLE_COMMIT, tried for a few seconds while the GPU is busy. */
CUresult settle_commit(void);

/* All but `rewritten`, which takes a walk of the pages. Needs the lock. */
struct settle_facts settle_facts_of(const struct allocation *allocation);

/* Ends the first load, shared or not, and resigns as the writer so that waiters go on. Needs no
 * lock. */
void settle_end_load(void);

/* At exit: waits for the running one to stop, and lets no other begin. */
void settle_stop(void);

#endif
