/* Finds the runs of uploaded pages that are to become extents of the pool, for batch.h. */
#pragma once

#include "shim/space/allocation.h"

struct share_terms {
    bool seals;      /* all that belongs to a model, whether or not anybody wants it */
    bool merges_own; /* equal models of this process */
    bool load_is_over;
    bool only_asks; /* whether an allocation has a run to share, which notes SETTLE_FINDS_RUN */
};

/* Deals with the next run from the page *next on, and advances *next. Or it advances the batch,
 * which lets go of the lock. Fails only if the GPU does not come to rest. */
CUresult share_next_run(struct allocation *allocation, uint32_t *next, struct share_terms sharing,
                        struct terms terms);
