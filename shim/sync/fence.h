/* A fence is a synchronise of all contexts. Once it has passed, all work that was queued before it
 * has run. That cannot be interrupted, so it runs on a thread that can be left behind, one at a
 * time. It holds up nobody. */
#pragma once

#include "shim/gpu/driver.h"

/* Not during a capture, which it would break, nor while a context may be ending. */
bool fence_is_possible(void);

/* RESULT_BUSY if that is not so, or if one is running. */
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
