/* The driver takes back what its stream-ordered pools have cached when one of its allocations needs
 * the room, and so must we. These need no lock. */
#pragma once

#include "shim/sync/device.h"

/* After the program has made one, and before it destroys one. */
void driver_pool_add(CUmemoryPool pool, CUmemLocation location);
void driver_pool_remove(CUmemoryPool pool);

/* How much that is. With `trims` it goes back to the card. */
uint64_t driver_pools_cached(const struct device *device, bool trims);
