/* The ways in which a launch or a graph uses our memory, and what has to happen before it runs. */
#ifndef WEIGHTPOOL_GUARD_USES_H
#define WEIGHTPOOL_GUARD_USES_H

#include <stdatomic.h>

#include "shim/gpu/spans.h"
#include "shim/guard/kernel.h"
#include "shim/guard/trial.h"
#include "shim/rules/verdict.h"
#include "shim/sync/process.h"

/* A kernel's pointer, or without a kernel the span of a copy or fill. */
struct use {
    struct suspect suspect;
    struct span span;
    const void *node; /* of the graph, to replace it by */
};

/* All zero means none. */
struct uses {
    struct use *items;
    size_t count, capacity;
    bool opaque;  /* there may be more, which the driver does not tell */
    bool starved; /* there are more, which found no host memory */
};

/* Adds all of `work` but its child graph. */
void uses_add(struct uses *uses, const struct node_work *work, const void *node);

void uses_remove(struct uses *uses, const void *node);

void uses_finish(struct uses *uses);

/* Backs what the launch may touch, and makes private what it may write. With `last`, it will not be
 * tried again, so a launch that finds no room goes ahead on shared pages. */
CUresult uses_enforce(const struct uses *uses, bool last, bool *began_trial, int64_t deadline);

/* Whether a pointer needs nothing done. Called inside the gate, without the lock. */
static inline bool pointer_is_harmless(const struct kernel *kernel, uint16_t word,
                                       CUdeviceptr address) {
    const struct allocation *allocation = allocation_at(address);
    return !allocation || (!allocation->absent_pages && (address >= allocation->weights_end ||
                                                         kernel->slots[word] == SLOT_TRUSTED));
}

/* Called inside the gate by every launch, before it looks at anything else. */
static inline void uses_note_launch(void) {
    if (UNLIKELY(!atomic_load_explicit(&process.launched, memory_order_relaxed)))
        process.launched = true;
}

#endif
