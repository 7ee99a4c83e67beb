/* What has to happen before a launch or a graph may run. */
#pragma once

#include "shim/guard/observe.h"
#include "shim/guard/uses.h"

struct enforcement {
    bool for_good; /* the same uses need nothing more, until process.epoch changes */
    bool in_trial; /* the gate is closed, and trial_end() must follow under this lock */
    struct observation *observation; /* to begin and end around the launch, or NULL */
};

/* Backs what the launch may touch, and makes private what it may write. With `last`, it will not be
 * tried again, so a launch that finds no room goes ahead on shared pages. */
CUresult enforce_uses(const struct uses *uses, CUstream stream, struct enforcement *outcome,
                      struct terms terms);
