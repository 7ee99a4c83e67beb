/* A slab is one allocation of ours that holds many equal small ones of the program, its blocks.
 * A page for each would waste more than sharing saves.
 *
 * It has a cell of addresses, and grows by a block at a time. A freed block serves the next
 * allocation of its size, as private memory. The guard knows its blocks as it knows PyTorch's
 * tensors. */
#pragma once

#include "shim/space/extent.h"

/* It has no block yet. NULL without addresses or host memory. */
struct allocation *slab_create(struct device *device, CUcontext context, size_t block_size);

/* One that has lost a block, or that others address, takes no more. */
bool slab_has_room(const struct allocation *slab);

/* By how much the next block makes it grow. */
size_t slab_next_bytes(const struct allocation *slab);

/* Backs the block, unless the slab is provisional. A failure leaves it the blocks that it had. */
CUresult slab_add_block(struct allocation *slab, CUdeviceptr *address, struct terms terms);

#define ANY_STREAM UINT64_MAX

/* Returns whether the slab has any left. Its memory stays, since the GPU may still be using it:
 * the stream with that id or, with 0, whatever runs until slab_note_idle(). */
bool slab_free_block(struct allocation *slab, struct block block, uint64_t stream);
/* Gives back at once the extents that no block uses. Without `waited`, the GPU may yet use them. */
void slab_note_idle(struct allocation *slab, bool waited);

/* Whether work outside that stream may still use its freed blocks, until the next fence passes. */
bool slab_awaits_fence(const struct allocation *slab, uint64_t stream);

/* Whether a trim may find a page to give back. */
bool slab_has_gap(struct allocation *slab);

/* Gives out a freed block that work in that stream may use. If there is none, it adds to `withheld`
 * the bytes of those that only await a fence. */
bool slab_reuse_block(struct allocation *slab, uint64_t stream, CUdeviceptr *address,
                      uint64_t *withheld);

/* Finds mapped pages of one extent that no block uses any more, and that are worth releasing.
 * If there are none, the slab no longer needs a trim. */
bool slab_find_gap(struct allocation *slab, struct pages *gap);

/* Gives up their memory and leaves holes, once the GPU is done with those blocks. The rest of
 * their extent is copied. Any failure but RESULT_BUSY ends the trim. */
CUresult slab_release_gap(struct pages gap, struct terms terms);

/* Makes its holes absent pages. Any allocation will do. */
void slab_forget_holes(struct allocation *allocation);
