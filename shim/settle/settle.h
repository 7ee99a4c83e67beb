/* Turns private uploaded pages into shared ones. A settle (this file) chooses allocations and has
 * the guard judge their trials. It reads pages back, and commits each run of them or attaches the
 * pool's copy (share.h, batch.h). It closes the gate only when the GPU is idle (rest.h). The worker
 * starts one when uploads pause, and summary.h says what came of it.
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, load, guard.
 *
 * Lock: a settle is a job (sync/lock.h), and takes the memory lock itself. */
#pragma once

#include "shim/space/allocation.h"

/* For a caller that has begun a job. A commit is tried for a few seconds while the GPU is busy. */
CUresult settle_in_job(enum settle_kind kind);
/* The program needs the memory. This and the next begin a job themselves. */
void settle_on_demand(int64_t deadline);

/* SETTLE_QUESTION, which does not wait for a GPU that is serving. */
void settle_unless_busy(int64_t deadline);

/* All but `rewritten`, which takes a walk of the pages. Needs the lock. */
struct settle_facts settle_facts_of(const struct allocation *allocation);

/* Ends the load, shared or not, and resigns as the writer so that waiters go on. Needs the lock. */
void settle_end_load(void);

/* Offers what has not been offered yet, so that the shortest life leaves its weights too. Fails if
 * the lock is not let go in time. */
bool settle_at_exit(void);
