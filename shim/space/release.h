/* The end of an allocation. Unmapping does not wait for the GPU, so we must. */
#pragma once

#include "shim/space/allocation.h"

/* Nothing may be using it. */
void release_now(struct allocation *allocation);

/* Waits for the GPU without a deadline, as the driver's own free does, and lets go of the lock
 * meanwhile. During a capture it only retires the allocation. */
CUresult release_when_idle(struct allocation *allocation);

/* These two return at once. release_reap() releases it after a fence, or when the stream has come
 * this far. */
void release_later(struct allocation *allocation);
void release_in_order(struct allocation *allocation, CUstream stream);

/* Releases the retired allocations that the GPU is done with. Returns whether waiting can bring
 * back others, or let a slab be trimmed. */
bool release_reap(void);

/* What the retired allocations of this GPU still hold. */
uint64_t release_pending_bytes(const struct device *device);

/* A context has ended, and its allocations go with it. */
void release_context(CUcontext context);

/* The wait of cuMemFree, for one that frees no memory yet. Lets go of the lock. */
CUresult release_await_idle(const struct device *device);
