/* Brings the GPU to rest, since anything that runs while its memory is remapped faults. */
#pragma once

#include "shim/gpu/driver.h"
#include "shim/rules/terms.h"

/* Closes the gate and waits for all queued work. Declares `result`: with CUDA_SUCCESS, the GPU
 * stays at rest until the end of the block. The wait has a limit of its own, LONGEST_DRAIN,
 * because a kernel may be waiting for a launch that the gate holds back. The result is then
 * RESULT_BUSY, as it is during a capture or the end of a context. */
#define DRAIN_SCOPE(result) SCOPED(drain_scope_end) const CUresult result = drain_begin()

/* For the one drain that is no block: a trial spans the driver's launch. */
CUresult drain_begin(void);
void drain_end(void);

static inline void drain_scope_end(const CUresult *drained) {
    if (*drained == CUDA_SUCCESS)
        drain_end();
}

/* Inside a drain, waits for what its own thread has queued. The gate stays closed in any case. */
CUresult drain_again(void);

/* A drain with nothing in it. Returns whether all that was queued has run. */
bool drain_once(void);

/* Waits, with the gate open and without the lock, for the moment when the work that is queued now
 * has run. A drain that follows at once holds up nobody for long. Returns whether it came. */
bool drain_await_lull(int64_t deadline);

/* After each synchronise of the program, with no lock. That may be such a moment, so while one is
 * wanted, the thread waits briefly before it submits more. Returns `result`. */
CUresult drain_after_synchronize(CUresult result);

/* Whether failed drains have lately held the program up for more than their share of its time. A
 * drain that nobody asked for should then wait. */
bool drain_backs_off(void);

/* Whether a call of the program should try again after RESULT_BUSY: until the deadline or, if it
 * would fail without the drain, for WEIGHTPOOL_TIMEOUT. Work that has held up an earlier call for
 * as long is not waited for again. Needs no lock. */
bool drain_is_worth_waiting(int64_t deadline, bool is_needed);

/* Whether a launch should try again after this result, or else go ahead on pages that may still be
 * read-only. */
static inline bool launch_tries_again(CUresult result, struct terms terms, bool is_needed) {
    return result == RESULT_BUSY ? drain_is_worth_waiting(terms.deadline, is_needed)
                                 : result != CUDA_SUCCESS && !terms.last;
}

/* Gives the work that outlasted a drain a moment to end. */
void drain_await_idle(void);

/* A fence is a synchronise of all contexts. Once it has passed, all work that was queued before it
 * has run. That cannot be interrupted, so it runs on a thread that can be left behind, one at a
 * time. It holds up nobody. */

/* RESULT_BUSY during a capture, while a context may be ending, or if one is running. */
CUresult fence_begin(void);

/* Lets go of the lock, and gives a fence a moment to leave a context that is about to end. */
void fence_await_leaving(CUcontext context);

/* The rest needs no lock. */

/* How the last one went, or RESULT_BUSY if it still runs at the deadline. */
CUresult fence_await(int64_t deadline);

/* Waits for the running one, unless it has lasted SHORTEST_DRAIN. Returns whether none runs now. */
bool fence_await_recent(void);

/* FOREVER if none is running. */
int64_t fence_running_since(void);

/* Fences are numbered. Work that is queued now has run when the next one has passed. */
uint64_t fence_next(void);
bool fence_has_passed(uint64_t number);
