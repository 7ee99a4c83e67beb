/* Turns uploaded pages into extents of the pool. */
#ifndef WEIGHTPOOL_MEMORY_SHARE_H
#define WEIGHTPOOL_MEMORY_SHARE_H

#include "shim/memory/allocation.h"

/* Shares what can be shared of the cell that starts at `first`, and gives the rest a reason.
 * Without `commit`, it only attaches what the pool has. Fails only if the GPU cannot be drained. */
CUresult share_cell(struct allocation *allocation, uint32_t first, bool commit);

#endif
