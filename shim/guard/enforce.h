/* What has to happen before a launch or a graph may run. */
#ifndef WEIGHTPOOL_GUARD_ENFORCE_H
#define WEIGHTPOOL_GUARD_ENFORCE_H

#include "shim/guard/uses.h"

enum enforcement {
    ENFORCED_FOR_GOOD, /* the same uses need nothing more, until process.epoch changes */
    ENFORCED_FOR_NOW,
    ENFORCED_BY_TRIAL, /* the gate is closed, and trial_end() must follow under this lock */
};

/* Backs what the launch may touch, and makes private what it may write. With `last`, it will not be
 * tried again, so a launch that finds no room goes ahead on shared pages. */
CUresult enforce_uses(const struct uses *uses, enum enforcement *outcome, struct terms terms);

#endif
