/* What preload/entries/allocation.def calls: allocating, freeing, and how much is free. */
#pragma once

#include "shim/calls/memory/caller.h"
#include "shim/rules/page.h"
#include "shim/space/pressure.h"

/* The course of one call that takes GPU memory. It starts as all zero. */
struct attempt {
    struct device *device;
    size_t bytes;
    struct pressure pressure;
    int64_t deadline; /* set when it first runs out of memory */
    bool in_gate;     /* a launch, which must not wait for the lock */
    bool reclaimed, charged;
};

/* After out-of-memory: makes room, and says whether to call again. */
bool attempt_make_room(struct attempt *attempt);

/* Sets the GPU, for a call that does not use the current context's. */
struct attempt *attempt_set_device(struct attempt *attempt, CUdevice device);

/* Sets the current context's, unless one is set. */
void attempt_default_device(struct attempt *attempt);

CUresult memory_allocate(CUdeviceptr *address, size_t size, const void *caller);

/* `pool` is NULL for the device's current one. */
CUresult memory_allocate_ordered(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream);

bool memory_owns(CUdeviceptr address);
/* Whether an open capture forbids cuMemFree of this address of ours. */
bool memory_capture_refuses_free(CUdeviceptr address);

/* `stream` is NULL for cuMemFree. */
CUresult memory_free(CUdeviceptr address, CUstream stream);

enum driver_memory_kind {
    DRIVER_PLAIN,
    DRIVER_COMMUNICATION,
    DRIVER_PITCHED,
    DRIVER_MANAGED,
    DRIVER_STREAM_ORDERED,
    DRIVER_VMM,
    DRIVER_ARRAY,
    DRIVER_KIND_COUNT
};

static inline enum driver_memory_kind driver_plain_kind(size_t size, const void *caller) {
    return UNLIKELY(size_gets_pages(size)) && caller_communicates(caller) ? DRIVER_COMMUNICATION
                                                                          : DRIVER_PLAIN;
}

/* Around an allocation that the driver makes itself, of attempt->bytes. `key` is its address or
 * handle. `stream` is NULL unless it is stream-ordered. */
CUresult driver_memory_allocating(struct attempt *attempt, enum driver_memory_kind kind,
                                  CUstream stream);
CUresult driver_memory_allocated(struct attempt *attempt, enum driver_memory_kind kind,
                                 uint64_t key, CUresult result);

/* Before the driver frees it, because another thread may get the same key at once. */
struct driver_memory *driver_memory_freeing(enum driver_memory_kind kind, uint64_t key);
CUresult driver_memory_freed(struct driver_memory *driver_memory, CUresult result);

/* cuMemGetInfo, with `query` as the driver's. */
CUresult memory_get_info(CUresult (*query)(size_t *, size_t *), size_t *free_bytes, size_t *total);

/* The same figure for NVML, from the card's true ones. The process need not have used CUDA. */
uint64_t memory_free_for_nvml(const char *uuid, uint64_t free_bytes, uint64_t total_bytes);
