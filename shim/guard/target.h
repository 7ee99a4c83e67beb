/* The memory that a launch's untrusted pointers can reach, and how it is made writable. */
#pragma once

#include "shim/guard/kernel.h"
#include "shim/space/detach.h"
#include "shim/space/tensors.h"

struct target {
    struct kernel *kernel;
    uint16_t word;
    struct allocation *allocation;
    uint64_t serial; /* of the allocation */
    CUdeviceptr address;
    struct reach reach;
    enum treatment treatment;
};

/* In rising order of their reach. */
struct targets {
    struct target *items;
    size_t count;
};

/* The pages of its reach, up to the last that holds weights. */
struct detachment target_pages(const struct target *target);

/* Whether a write through it would show: it aims at weights, and not at one repeated value or at
 * an earlier result, which the same bytes may overwrite. */
bool target_shows_writes(const struct target *target, enum claim claim);

/* The GPU of the first target that is to be tried, or with `tried` false that may write, and has
 * read-only pages to detach. NULL if there is none. */
struct device *targets_device_to_detach_on(struct targets targets, bool tried);

/* Prepares to detach what the targets that are to be tried can reach, or with `tried` false those
 * that may write. Without room for all of it, that gives out-of-memory, or with `last` prepares
 * what fits, nearest to each pointer first. */
CUresult targets_prepare(struct targets targets, bool tried, struct terms terms);

/* Detaches what is prepared. Needs a drained GPU. `loans` is as for detach_apply_copies(). */
CUresult targets_apply(struct targets targets, bool tried, struct extent **loans);

/* All the steps, and the drain, for those that may write. */
CUresult targets_detach_writers(struct targets targets, struct terms terms);

/* After that: its writable weights stay private, since it is known to write. */
void target_keep_private(const struct target *target);

/* Or since nothing can clear it. Where that would cost the rest of an allocation, the next settle
 * may still share them, once: many kernels run only while a model is set up. */
void target_doubt(const struct target *target, bool once_is_enough);

static inline const struct page *page_at(const struct allocation *allocation, CUdeviceptr address) {
    return &allocation->pages[page_index(allocation, address)];
}

static inline struct slot *target_slot(const struct target *target) {
    return &target->kernel->slots[target->word];
}

static inline bool target_is_compared(const struct target *target) {
    return target->treatment == TREAT_TRY || target->treatment == TREAT_EXAMINE;
}
