/* Makes room on a full card, by trimming the driver's pools, by evicting idle extents, by waiting
 * for a turn, and by waiting for memory that is on its way back. That needs no lock. Host memory is
 * the last resort.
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
    int64_t evicted_at;
    int64_t hopes_until; /* for memory that no look shows, or 0 before the first look */
    bool has_trimmed, has_evicted, saw_room, sees_merge;
    bool has_fallback; /* rules/terms.h */
    bool is_step;      /* of the slow path, which runs it again */
    bool has_merged;   /* what it can of its own, so that only neighbours are left to wait for */
    bool may_unlock;   /* the caller has the lock, and can do without it for a while */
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

/* Pinned host memory: the last resort of rules/terms.h, and the place of what is swapped out.
 * All of this needs the lock. */

/* Whether a full card means host memory now. Once some is in use, nobody waits for room again. */
bool host_memory_is_due(struct terms terms);

/* Whether the settings and the driver allow that much more. Says why not, once. */
bool host_memory_has_room(const struct device *device, uint64_t bytes);

/* Fails with out-of-memory, whatever the cause. */
CUresult host_memory_create(struct device *device, size_t bytes, vmm_handle *handle);
void host_memory_note_released(struct device *device, size_t bytes);

/* The rest of host memory's uses are swapping's (swap/swapped.h). These say nothing themselves. */

/* Tries the driver, the first time. */
bool host_memory_works(const struct device *device, struct failure *failure);

/* How much more the settings allow. Fills `failure` if that is less than `wanted`. */
uint64_t host_memory_headroom(uint64_t wanted, struct failure *failure);

/* Whether they allow that much, once the backups that were only kept have made way. */
bool host_memory_allows(uint64_t bytes, struct failure *failure);

bool host_memory_has_backups(void);

/* The cap can be a share of what the host has available, which may shrink. */
bool host_memory_is_over_cap(void);

bool host_memory_pin(const struct device *device, size_t bytes, vmm_handle *handle,
                     struct failure *failure);
void host_memory_count(int64_t backup_bytes);

/* The last answer of cuMemGetInfo counted this much as free only because it expected a match. */
void credit_note_given(struct device *device, uint64_t bytes);

/* The part of it that no attach and no host memory has used yet. */
uint64_t credit_left(const struct device *device);
