/* The host memory that an extent is swapped to. That of shared weights is written once, serves the
 * whole pool, and stays after a wake while there is room for it. */
#pragma once

#include "shim/arbiter/ledger.h"
#include "shim/space/extent.h"

struct backup {
    vmm_handle handle;
    size_t bytes;
    /* What it holds, if it is of shared weights. From then on it is never written. */
    struct digest contents;
    struct digest coming; /* what it will hold once it is filled */
    /* Of a private extent with weights: what both held at the last wake, or zero. */
    struct digest at_wake;
    bool exportable;
    uint64_t keeper; /* that counts this process as its user, or 0 */
};

/* The digests that the pool knows a shared extent by. Fails for any other. */
bool extent_digests(const struct allocation *allocation, const struct extent *extent,
                    struct digest digests[MAX_ITEMS]);

/* Whether the extent has a backup that holds its bytes. */
bool backup_is_current(const struct allocation *allocation, const struct extent *extent);

/* Gives an extent on the GPU a backup: the one that it has if that is current, the pool's, or one
 * that has yet to be filled. */
bool backup_obtain(const struct allocation *allocation, struct extent *extent,
                   struct failure *failure);

/* No writable mapping of it may be left, since it goes to the pool. Its handle may change. */
void backup_note_filled(struct backup *backup);

/* These two need the GPU at rest. Kernels may change a private extent unseen, in host memory too,
 * so only a digest tells whether it has to be copied again. */
void backup_note_wake(const struct allocation *allocation, const struct extent *extent);
bool backup_equals(const struct backup *backup, const struct allocation *allocation,
                   const struct extent *extent);

/* It must not be mapped. */
void backup_drop(struct extent *extent);

/* Drops the backups of extents on the GPU that are of no more use, and with `all` the rest. */
void backups_trim(bool all);
/* The same with `all`, on one GPU. A zero `gpu` stands for every one. */
void backups_drop_spares(struct gpu_id gpu);

/* Adds them all to `pinned`. */
void backups_count(struct pinned *pinned);
