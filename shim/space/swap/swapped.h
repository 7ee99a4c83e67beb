/* The moves that take extents to their backups in host memory, and bring them back.
 *
 * A swapped extent stays mapped, and keeps its state and so its access. So whatever reaches it is
 * slow and right. A shared one has let go of the pool's extent, and finds or commits it again on
 * its way back.
 *
 * The caller holds the lock from the first extent that it adds until it has called swap_run(). */
#pragma once

#include "shim/arbiter/ledger.h"
#include "shim/space/move.h"

/* Extents of one GPU that go the same way in one drain. */
struct swap {
    struct device *device;
    struct moves moves;
    uint64_t added_bytes;                   /* since the last run */
    uint64_t moved_bytes, still_used_bytes; /* sums over all its runs */
};

struct swap swap_on(struct device *device);

/* Whether it is on the GPU, and nobody else can address it. */
bool extent_may_swap(const struct allocation *allocation, const struct extent *extent);
/* Whether another extent has a place before the next run. */
static inline bool swap_has_place(const struct swap *swap) {
    return swap->added_bytes < SWAPPED_AT_ONCE;
}

bool swap_add_out(struct swap *swap, struct allocation *allocation, struct extent *extent,
                  struct failure *failure);
/* It makes no room. With `from_pool_only`, it fails unless the pool has the extent. */
CUresult swap_add_in(struct swap *swap, struct allocation *allocation, struct extent *extent,
                     bool from_pool_only);
/* That finds only what both sides had sealed. This has neighbours seal the offers that equal
 * swapped weights, and a settle attach what the pool has of private ones. Returns whether either is
 * still to come. */
bool swap_merge(const struct device *device);
/* Remaps and releases. It drains unless the moves are `at_rest`. */
CUresult swap_run(struct swap *swap);

/* A backup is the host memory that an extent is swapped to. That of shared weights is written once,
 * serves the whole pool, and stays after a wake while there is room for it. */

/* It must not be mapped. */
void backup_drop(struct extent *extent);

/* Drops the backups of extents on the GPU that are of no more use, and with `all` the rest. */
void backups_trim(bool all);
/* The same with `all`, on one GPU. A zero `gpu` stands for every one. */
void backups_drop_spares(struct gpu_id gpu);

/* Adds them all to `pinned`. */
void backups_count(struct pinned *pinned);
