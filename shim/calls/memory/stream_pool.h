/* The driver's pool does not know of the stream-ordered allocations that we serve. These put them
 * into its figures. None needs the memory lock. Each `result` is passed through. */
#pragma once

#include "shim/space/allocation.h"

CUresult stream_pool_allocated(CUresult result, const CUdeviceptr *address, size_t size);

/* Any allocation will do. */
void stream_pool_freed(const struct allocation *allocation, size_t size);

/* After the driver has done each of these. */
void stream_pool_read(CUmemoryPool pool, CUmemPool_attribute attribute, void *value);
void stream_pool_set(CUmemoryPool pool, CUmemPool_attribute attribute);
void stream_pool_trimmed(CUmemoryPool pool, size_t kept);

/* For cuMemGetInfo. Programs add a pool's unused reserve to free memory, so it must not be both. */
CUresult stream_pool_withhold(CUresult result, size_t *free_bytes);
