#pragma once

#include "tests/sim/driver/memory/region.h"

// Never freed, since its allocations may outlive it.
struct pool {
    struct object object;
    CUdevice device;
    struct rights rights;
    size_t limit;
    uint64_t attributes[CU_MEMPOOL_ATTR_USED_MEM_HIGH + 1];
    struct region *freed;
    struct pool *next;
};

void pool_free_now(struct region *region);

// What a synchronising call does: freed memory above the release threshold goes back to the GPU.
void pools_release_excess(void);
