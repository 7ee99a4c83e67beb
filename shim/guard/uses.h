/* The ways in which a launch or a graph uses our memory, and what cuBLAS says of them. */
#pragma once

#include "shim/gpu/spans.h"
#include "shim/guard/kernel.h"
#include "shim/space/tensors.h"
#include "shim/sync/process.h"

struct range {
    CUdeviceptr address;
    size_t size;
};

/* What a cuBLAS call promises about the kernels that it launches: they write its output and its
 * workspace, and read its inputs. That holds for one launch and not for a slot, since a slot may
 * carry an input in one call and the output in the next. */
struct contract {
    CUdeviceptr inputs[3], output;
    struct range workspace;
    bool complete; /* it writes nothing else, so any other word is an input or stale */
};

/* Of the call that this thread is in, or NULL. */
extern THREAD_LOCAL const struct contract *contract_in_force;

/* These three are called without the lock. */
void contract_set_workspace(const void *handle, struct range workspace);
struct contract contract_of_blas(const void *handle, const void *a, const void *b,
                                 const void *output);
enum claim contract_claim(const struct contract *contract, CUdeviceptr address);

/* A captured launch is guarded when its graph runs, long after the call. So its claims are kept, by
 * slot and address. Keeping one fails without memory. */
bool contract_keep_claim(const struct kernel *kernel, uint16_t word, CUdeviceptr address);

/* A claim lasts while a graph holds it. The open captures are one more holder, and the first. */
#define OPEN_CAPTURES ((const void *)1)
void contract_share_claims(const void *holder, CUgraph graph);
void contract_drop_claims(const void *holder);

/* A kernel's pointer, or without a kernel the span of a copy or fill. */
struct use {
    struct kernel *kernel;
    uint16_t word;
    enum claim claim;
    bool twice; /* the same launch has its address in another slot, and neither is a tensor map */
    bool may_not_run; /* its node may be switched off */
    struct span span;
    const void *node; /* of the graph, to replace it by; NULL outside a graph */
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

/* Whether a pointer into the arena needs nothing done, given how far this launch may rely on its
 * slot. Called inside the gate, without the lock. */
__attribute__((always_inline)) static inline bool pointer_is_harmless(CUdeviceptr address,
                                                                      const struct kernel *kernel,
                                                                      uint16_t word,
                                                                      enum reliance needed) {
    if (UNLIKELY(kernel->slots[word].first_use == FIRST_USE_TO_COME))
        return false;
    if (arena.plain_in[(address - arena.base) >> arena.page_shift] == process.epoch)
        return true;
    const bool only_read = kernel->slots[word].reliance >= needed;
    return LIKELY(only_read && !process.absent_pages) || address_is_harmless(address, only_read);
}

/* Whether every launch has something to do first, whatever it points to. Needs no lock. */
static inline bool uses_have_chores(void) {
    return process.has_pages_to_flush || tensors_need_protecting();
}

/* Whether it has none, and nobody listens either. That costs no more to ask. */
static inline bool uses_are_routine(void) {
    return !process.has_pages_to_flush && tensors_need_nothing();
}

/* Called inside the gate by every launch, before it looks at anything else. */
static inline void uses_note_launch(void) {
    if (UNLIKELY(!atomic_load_explicit(&process.launched, memory_order_relaxed)))
        process.launched = true;
}
