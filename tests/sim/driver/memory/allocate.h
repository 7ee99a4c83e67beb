#pragma once

#include "tests/sim/driver/memory/region.h"

// Device memory for a model that gives the kind, size, device and owner. May let go of the lock.
CUresult allocation_create(struct region model, struct region **region);

// Maps the whole block, readable and writable, at new addresses.
CUresult allocation_map(const struct block *block, CUdeviceptr *start);

// Any region but a mapping.
void allocation_free(struct region *region);
void allocations_free_owned(const struct context *context);
