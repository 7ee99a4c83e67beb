/* Finds the runs of uploaded pages that are to become extents of the pool, for batch.h. */
#ifndef WEIGHTPOOL_SETTLE_SHARE_H
#define WEIGHTPOOL_SETTLE_SHARE_H

#include "shim/space/allocation.h"

/* They bear on what is committed. What the pool has is always attached. */
struct share_terms {
    bool worth_committing;
    bool spares_inputs; /* what page_may_be_input() is not committed */
    bool load_is_over;
    uint64_t last_added; /* the serial of the allocation that last had a run to share, or 0 */
};

/* Deals with the next run from the page *next on, and advances *next. Or it advances the batch,
 * which lets go of the lock. Fails only if the GPU does not come to rest. */
CUresult share_next_run(struct allocation *allocation, uint32_t *next, struct share_terms *sharing,
                        struct terms terms);

#endif
