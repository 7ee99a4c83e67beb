/* The tensors that PyTorch has cut out of our allocations, and how far a pointer reaches. Nothing
 * here needs the lock, unless it says so. */
#ifndef WEIGHTPOOL_SPACE_TENSORS_H
#define WEIGHTPOOL_SPACE_TENSORS_H

#include "shim/space/allocation.h"

/* How many tensors were made on top of weights, and how many of those a launch has seen to. And how
 * many were freed that held weights. */
extern struct tensor_counts { _Atomic uint64_t landed, protected, freed; } tensor_counts;

/* The addresses that a kernel may touch through a pointer. */
struct reach {
    CUdeviceptr first, end;
    bool bounded; /* by tensors, and not only by the allocation's end */
};

/* Records a tensor, or with a negative size its end. Any address will do. */
void tensors_note(CUdeviceptr address, int64_t size);

/* Empty for a stale word, which points into no live tensor. A graph keeps using blocks that were
 * freed after its capture, so `in_graph` such a word reaches up to the next live tensor. */
struct reach reach_of(const struct allocation *allocation, CUdeviceptr address, bool in_graph);

bool reach_holds_weights(struct reach reach);

static inline bool tensors_are_known(const struct allocation *allocation) {
    return allocation->bounds == BOUNDS_TENSORS;
}

/* Whether a pointer into the arena is stale, or reaches no allocation with absent pages and, unless
 * it is `only_read`, no weights. Sets arena.plain_in if that holds for all of its page. */
bool address_is_harmless(CUdeviceptr address, bool only_read);

/* Whether the allocation has tensors, and none of them touches this page. */
bool page_is_unused(const struct allocation *allocation, uint32_t index);

static inline bool tensors_need_protecting(void) {
    return tensor_counts.landed != tensor_counts.protected;
}

/* Makes private the tensors that were made on top of a freed tensor's weights, since a kernel may
 * write to them through any pointer. With `last`, those that cannot be are left. Needs the lock. */
CUresult tensors_protect_new(bool last, int64_t deadline);

/* An upload that was compared with the weights has ended here. If that is a new tensor's end, the
 * tensor has got its contents, and the pages that still hold weights are its own. */
void tensors_note_rewrite(const struct allocation *allocation, CUdeviceptr first, size_t size);

#endif
