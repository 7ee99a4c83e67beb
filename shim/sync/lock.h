/* The memory lock protects the arena and all that the layers from here up record. It is exclusive,
 * and first come, first served. The job is the lock above it. sync.h has the order of all locks. */
#pragma once

#include "shim/base/thread.h"
#include "shim/gpu/driver.h"

/* Holds the lock until the end of the block. */
#define LOCK_SCOPE PAIRED_SCOPE(lock_scope, memory_lock, memory_unlock)

/* Puts the thread in relaxed capture mode until the end of the block, so that our driver calls
 * cannot invalidate anybody's capture. Needs no lock, and nests. */
#define RELAXED_CAPTURE_SCOPE                                                                      \
    SCOPED(relaxed_capture_end)                                                                    \
    const CUstreamCaptureMode programs_capture_mode = relaxed_capture_begin()

CUstreamCaptureMode relaxed_capture_begin(void);
void relaxed_capture_end(const CUstreamCaptureMode *programs_mode);

/* Both, for a holder whose driver calls a capture could forbid. */
#define DRIVER_LOCK_SCOPE                                                                          \
    LOCK_SCOPE;                                                                                    \
    RELAXED_CAPTURE_SCOPE

/* Inside one of those: lets go of the lock until the end of the block. */
#define UNLOCKED_SCOPE PAIRED_SCOPE(unlocked_scope, memory_unlock, memory_lock)

/* For the one holder that is no block: a trial spans a call of the driver. */
void memory_lock(void);
void memory_unlock(void);

/* Takes it, unless that needs longer. A thread that gives up loses its place in the queue. */
bool memory_lock_within(int64_t patience);

bool memory_lock_is_mine(void);

/* Lets in the threads that are waiting for the lock. */
static inline void memory_lock_yield(void) {
    memory_unlock();
    memory_lock();
}

/* A job is a settle, a look for weights, a sleep or a wake. One runs at a time, mostly on the
 * worker (member/member.h). It takes the memory lock, and lets others have that between its steps.
 * None of the rest needs the memory lock. */

/* Holds the right to run one until the end of the block. A job that nobody asked for gives way. */
#define JOB_SCOPE PAIRED_SCOPE(job_scope, job_begin, job_end)
void job_begin(void);
bool job_try_to_begin(void);
void job_end(void);

/* Whether a thread of the program, or an order, waits for the running job to end. */
bool job_is_in_the_way(void);
void job_note_order(bool is_waiting);

/* Has the worker look at what is due before its deadline. Cheap if that was asked already. */
void job_call_worker(void);
/* The worker's rest, which such a call ends. */
void job_await_call(int64_t deadline);

/* At exit: whether the running job has stopped in time. */
bool job_await_end(void);
