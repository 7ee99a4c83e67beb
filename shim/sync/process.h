/* What all of memory/ has in common: one lock, and the few facts that fast paths read without it.
 *
 * Functions here and in the other private headers of memory/ need the lock, unless they say
 * otherwise. The order is: settle, this lock, the gate, the keeper's client. */
#ifndef WEIGHTPOOL_SYNC_PROCESS_H
#define WEIGHTPOOL_SYNC_PROCESS_H

#include "shim/gpu/driver.h"
#include "shim/rules/schedule.h"

struct core {
    _Atomic bool sharing;    /* new large allocations become ours */
    _Atomic bool loading;    /* the first load has not finished */
    _Atomic bool launched;   /* since the last first write to a page */
    _Atomic bool unfinished; /* some page has to be completed or made real before a launch */
    _Atomic bool has_shared; /* at any time so far */
    _Atomic bool exiting;
    /* Changes whenever a launch that was safe may no longer be. */
    _Atomic uint64_t epoch;
    _Atomic uint64_t absent_pages;
    _Atomic uint64_t progress;
    _Atomic int uploads_in_flight;
    /* Each settle drains and then begins a round, so all work of earlier rounds has run. */
    _Atomic uint32_t round;

    struct activity activity;
    uint64_t changes;    /* to anything that a tally counts */
    uint64_t launch_era; /* counts the uploads that came after a launch */
    uint64_t settles, detaches, trials;
};

extern struct core core;

/* Whether hooks do anything. It is false in mode off, and in a forked child of a CUDA process. */
extern _Atomic bool memory_active;

/* First come, first served. The holder is in relaxed capture mode, so that our driver calls cannot
 * invalidate anybody's capture. */
void core_lock(void);
void core_unlock(void);

/* The same lock, for a holder that makes no driver call. */
void core_lock_for_reading(void);
void core_unlock_for_reading(void);

/* Lets in the threads that are waiting for the lock. */
void core_yield(void);

/* For driver calls outside the lock. Returns what to pass to core_restore_capture_mode(). */
CUstreamCaptureMode core_relax_capture_mode(void);
void core_restore_capture_mode(CUstreamCaptureMode mode);

/* Until the end of the block, the thread cannot be cancelled. Then errno is as it was. */
#define SLOW_PATH_SCOPE                                                                            \
    __attribute__((cleanup(scope_leave), unused)) struct scope scope_ = scope_enter()

struct scope {
    int saved_errno, cancel_state;
};

struct scope scope_enter(void);
void scope_leave(const struct scope *scope);

#endif
