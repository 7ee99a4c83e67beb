/* Makes room on a full card, by evicting idle extents, by waiting for a turn,
 * and by waiting for memory that is on its way back. It needs no lock.
 *
 * A turn may take minutes to come, and a merge of equal copies may need this process to seal its
 * own. So no holder of the memory lock waits for those. Its step fails, with `awaited_bytes` set on
 * the device, and pressure_await_room() comes before the next. */
#pragma once

#include "shim/client/bid.h"
#include "shim/client/neighbours.h"
#include "shim/rules/terms.h"
#include "shim/sync/device.h"

/* The course of one failing call. It starts as all zero. */
struct pressure {
    int64_t started, evicted_at;
    int64_t transient_seen_at; /* a neighbour's, which will soon be free */
    bool has_evicted, saw_room, sees_transient, sees_merge;
    bool is_step;    /* of the slow path, which runs it again */
    bool has_merged; /* what it can of its own, so that only neighbours are left to wait for */
    bool may_unlock; /* the caller has the lock, and can do without it for a while */
};

/* After out-of-memory: whether the call is worth making again. `bytes` is 0 if nobody knows.
 * Past the deadline it still evicts once, and gives that memory time to come back: a long call that
 * is making progress must not fail beside idle extents. A turn has a deadline of its own. */
bool pressure_relieve(struct pressure *pressure, struct device *device, size_t bytes,
                      int64_t deadline);

/* Until that much is free, or idle in the pool. Needs the lock. */
bool pressure_await_room(struct device *device, size_t bytes, bool may_unlock, struct terms terms);

/* For a step that finds no room, and could do with host memory: whether it should fail with
 * out-of-memory, since a turn can bring that room for its next try. Needs the lock. */
bool pressure_prefers_turn(struct device *device, size_t bytes, struct terms terms);

/* Whether memory may come back by itself in a moment: a dead process's, or a neighbour's copy
 * that is temporary or is being merged. */
bool pressure_may_pass(struct pressure *pressure, const struct device *device);

/* Room that a thread has waited for stays its own until it calls this, when it has used it. */
extern THREAD_LOCAL struct bid *pressure_bid;
void pressure_drop_bid(void);

static inline void pressure_end_call(void) {
    if (UNLIKELY(pressure_bid))
        pressure_drop_bid();
}
