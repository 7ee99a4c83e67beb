/* Turns uploaded pages into extents of the pool. */
#ifndef WEIGHTPOOL_SETTLE_SHARE_H
#define WEIGHTPOOL_SETTLE_SHARE_H

#include "shim/space/allocation.h"

/* They bear on what is committed. What the pool has is always attached. */
struct share_terms {
    bool worth_committing;
    bool load_is_over;
};

/* Shares what can be shared of the cell that starts at `first`, and gives the rest a reason. Fails
 * only if the GPU cannot be drained. */
CUresult share_cell(struct allocation *allocation, uint32_t first, struct share_terms terms,
                    int64_t deadline);

#endif
