/* The tensors that PyTorch has cut out of our allocations, and how far a pointer reaches. Nothing
 * here needs the lock, unless it says so. */
#pragma once

#include "shim/space/allocation.h"

struct tensor_counts {
    /* How many tensors were made on top of weights, and how many of those a launch has seen to. */
    _Atomic uint64_t landed, protected;
    _Atomic uint64_t freed; /* that held weights */
    _Atomic bool any;       /* was ever reported */
    _Atomic bool listening;
    /* `protected`, or while listening no count at all. So one comparison tells a launch of both. */
    _Atomic uint64_t routine;
};

extern struct tensor_counts tensor_counts;

/* The addresses that a kernel may touch through a pointer. */
struct reach {
    CUdeviceptr first, end;
    bool bounded; /* by tensors, and not only by the allocation's end */
};

/* Records a tensor, or with a negative size its end. Any address will do. */
void tensors_note(CUdeviceptr address, int64_t size);

/* The tensor that holds the address, and the last that starts at or below it. */
struct object tensor_at(const struct allocation *allocation, CUdeviceptr address);
struct object tensor_last(const struct allocation *allocation, CUdeviceptr address);

/* Empty for a stale word, which points into no live tensor. A graph keeps using blocks that were
 * freed after its capture, so `in_graph` such a word reaches up to the next live tensor. */
struct reach reach_of(const struct allocation *allocation, CUdeviceptr address, bool in_graph);

bool reach_holds_weights(struct reach reach);

static inline bool allocation_is_tensor_block(const struct allocation *allocation) {
    return allocation->size == SMALL_TENSOR_BLOCK && !allocation->block_size &&
           !allocation->reserved && !allocation->opened;
}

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

/* Whether launches and copies are to note what they do to tensors that a survey has seen. */
static inline bool tensors_are_listened_to(void) {
    return tensor_counts.listening;
}

/* Neither of those two. */
static inline bool tensors_need_nothing(void) {
    return tensor_counts.landed == tensor_counts.routine;
}

/* Needs the lock. */
void tensors_listen(bool listening);

/* Notes that on each of those tensors in the range. Returns whether there are any. */
bool tensors_hear(CUdeviceptr address, size_t size, enum object_note note);

/* Makes private the tensors that were made on top of a freed tensor's weights, since a kernel may
 * write to them through any pointer. With `last`, those that cannot be are left. Needs the lock. */
CUresult tensors_protect_new(struct terms terms);

/* An upload that was compared with the weights has ended here. If that is a new tensor's end, the
 * tensor has got its contents, and the pages that still hold weights are its own. */
void tensors_note_rewrite(const struct allocation *allocation, CUdeviceptr first, size_t size);
