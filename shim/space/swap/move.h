/* Moves extents to host memory and back, at the same addresses.
 *
 * A swapped extent stays mapped, and keeps its state and so its access. So whatever reaches it is
 * slow and right. A shared one has let go of the pool's extent, and finds or commits it again on
 * its way back. Until the new memory is filled and mapped, the old stands.
 *
 * The caller holds the lock and a DEVICE_SCOPE from the first extent that it adds until it has
 * called moves_run(). */
#ifndef WEIGHTPOOL_SPACE_SWAP_MOVE_H
#define WEIGHTPOOL_SPACE_SWAP_MOVE_H

#include "shim/space/extent.h"

#define MOST_MOVES 64

struct move {
    struct allocation *allocation;
    struct extent *extent;
    vmm_handle handle;  /* the new memory, and once it is applied the old */
    CUdeviceptr staged; /* where that is mapped to be filled, or 0 */
    bool imported, applied;
    bool published; /* others may map the new memory */
    struct reference reference;
    struct digest contents;
};

/* Extents of one GPU that go the same way in one drain. All but `device` starts as zero. */
struct moves {
    struct device *device;
    /* For the way in. The caller has drained, and nothing is submitted until the run is over. Then
     * the copies follow each other, and each extent is remapped during the next one's. */
    bool stays_at_rest;
    CUresult relayed; /* how that has gone */
    struct move items[MOST_MOVES];
    size_t count;
    uint64_t bytes;
    uint64_t moved_bytes, copied_bytes, still_used_bytes; /* sums over all its runs */
};

/* Whether it is on the GPU, and nobody else can address it. */
bool extent_may_swap(const struct allocation *allocation, const struct extent *extent);

/* Whether this one has a place before the next run. */
bool moves_have_place(const struct moves *moves, const struct extent *extent);

bool moves_add_out(struct moves *moves, struct allocation *allocation, struct extent *extent,
                   struct failure *failure);

/* It makes no room. With `from_pool_only`, it fails unless the pool has the extent. */
CUresult moves_add_in(struct moves *moves, struct allocation *allocation, struct extent *extent,
                      bool from_pool_only);

/* Copies, drains and remaps, and leaves `moves` empty. `at_rest` is called in the drain, and can
 * call it all off, which gives RESULT_BUSY. It may be NULL. */
CUresult moves_run(struct moves *moves, bool (*at_rest)(void));

#endif
