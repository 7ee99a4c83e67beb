/* The memory lock, which protects the arena and all that the layers from here up record. It is
 * exclusive, and first come, first served. sync.h has the order of all locks. */
#pragma once

#include "shim/gpu/driver.h"

/* Holds the lock until the end of the block. */
#define LOCK_SCOPE SCOPED(lock_scope_end) const bool lock_scope = lock_scope_begin()

/* Puts the thread in relaxed capture mode until the end of the block, so that our driver calls
 * cannot invalidate anybody's capture. Needs no lock, and nests. */
#define RELAXED_CAPTURE_SCOPE                                                                      \
    SCOPED(relaxed_capture_end)                                                                    \
    const CUstreamCaptureMode programs_capture_mode = relaxed_capture_begin()

/* Both, for a holder whose driver calls a capture could forbid. */
#define DRIVER_LOCK_SCOPE                                                                          \
    LOCK_SCOPE;                                                                                    \
    RELAXED_CAPTURE_SCOPE

/* Inside one of those: lets go of the lock until the end of the block. */
#define UNLOCKED_SCOPE SCOPED(unlocked_scope_end) const bool unlocked_scope = unlocked_scope_begin()

/* Opens each way into our code that can block. Until the end of the block the thread cannot be
 * cancelled, which would leave a lock held. Then errno is as it was. */
#define CALL_SCOPE SCOPED(call_scope_end) const struct call_scope call_scope = call_scope_begin()

/* For the one holder that is no block: a trial spans a call of the driver. */
void memory_lock(void);
void memory_unlock(void);

bool memory_lock_is_mine(void);

/* Lets in the threads that are waiting for the lock. */
void memory_lock_yield(void);

/* Takes it, unless that needs longer. */
bool memory_lock_within(int64_t patience);

/* The rest serves the macros. */

struct call_scope {
    int saved_errno, cancel_state;
};

bool lock_scope_begin(void);
void lock_scope_end(const bool *scope);
bool unlocked_scope_begin(void);
void unlocked_scope_end(const bool *scope);
CUstreamCaptureMode relaxed_capture_begin(void);
void relaxed_capture_end(const CUstreamCaptureMode *programs_mode);
struct call_scope call_scope_begin(void);
void call_scope_end(const struct call_scope *scope);
