/* How a settle brings the GPU to rest. It holds up a server that asked for nothing, so it waits
 * with the gate open for a moment when the GPU is idle, and closes the gate only then. */
#pragma once

#include "shim/sync/drain.h"

struct rest_terms {
    int64_t each, in_all; /* the longest waits */
    bool in_background;   /* it backs off, and gives way to a settle that somebody waits for */
};

/* How long the running settle has waited so far. */
extern _Atomic int64_t rest_waited;

/* When a settle begins. */
void rest_set_terms(struct rest_terms terms);

/* Like DRAIN_SCOPE, but it lets go of the lock first, for up to `patience`. */
#define REST_SCOPE(result, patience)                                                               \
    SCOPED(drain_scope_end) const CUresult result = rest_scope_begin(patience)

CUresult rest_scope_begin(int64_t patience);

/* Waits until the work that is queued now has run, and holds up nobody. Lets go of the lock. */
CUresult rest_await_queued_work(int64_t patience);

/* Whether a settle whose patience has run out may still wait for something else. */
bool rest_may_wait_on(void);

/* Judges the pending trials at rest, and counts a round. */
CUresult round_begin(void);
void round_count(void);
