/* Keeps kernels from writing to shared weights. A GPU has no copy-on-write, so a write to a
 * read-only page would end the process. The guard knows where each kernel's arguments can hold
 * pointers (kernel.h), and lists what a launch or a graph points to (uses.h). What a pointer can
 * reach (target.h) is made private first (enforce.c), unless there is evidence that it only reads:
 * from the kernel's name or the pool (kernel.h), from the cuBLAS call around the launch (uses.h),
 * or from a trial or an observation, which compare the memory before and after (inquiry.h).
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, load.
 *
 * Lock: the memory lock. The scan of a launch runs without it, inside the gate. */
#pragma once

#include "shim/guard/observe.h"
#include "shim/guard/uses.h"

/* What has to happen before a launch or a graph may run. */
struct enforcement {
    bool for_good; /* the same uses need nothing more, until process.epoch changes */
    bool in_trial; /* the gate is closed, and trial_end() must follow under this lock */
    struct observation *observation; /* to begin and end around the launch, or NULL */
};

/* Backs what the launch may touch, and makes private what it may write. With `last`, it will not be
 * tried again, so a launch that finds no room goes ahead on shared pages. */
CUresult enforce_uses(const struct uses *uses, CUstream stream, struct enforcement *outcome,
                      struct terms terms);
