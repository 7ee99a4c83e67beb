/* Brings host memory back to one GPU: what was swapped out, and what found the card full. It knows
 * nothing of turns. All of this needs the lock, and lets others have it between steps. */
#pragma once

#include "shim/space/swap/swapped.h"

/* Of the extents that may come back now, and are `swapped` or else stand in. */
struct absent {
    uint64_t bytes, first_bytes;
};

struct absent fetch_count(const struct device *device, bool swapped);

/* Only what the pool has on the GPU, which needs no room. */
void fetch_from_pool(struct swap *swap);
/* What is swapped out, or if there is none what stands in, until free memory runs out. */
CUresult fetch_into_free(struct swap *swap);
/* The same, and it evicts idle extents. */
CUresult fetch_into_room(struct swap *swap);

/* Free, or idle in the pool. */
uint64_t fetch_room(const struct device *device);
