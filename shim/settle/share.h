/* Finds the runs of uploaded pages that are to become extents of the pool, for batch.h. */
#pragma once

#include "shim/space/allocation.h"

/* For the allocations that the settle, begun at `start`, has chosen. Lets go of the lock. */
CUresult share_chosen(enum settle_kind kind, int64_t start, struct terms terms);
