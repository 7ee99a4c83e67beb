/* What preload/entries/allocation.def calls: allocating, freeing, and how much is free. */
#pragma once

#include "shim/calls/calls.h"
#include "shim/rules/filling.h"
#include "shim/space/pressure.h"

/* Our allocations */

extern THREAD_LOCAL struct filling thread_filling;

CUresult memory_allocate(CUdeviceptr *address, size_t size, const void *caller);

/* `pool` is NULL for the device's current one. */
CUresult memory_allocate_ordered(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream);

/* `stream` is NULL for cuMemFree. */
CUresult memory_free(CUdeviceptr address, CUstream stream);

/* first_use_prepare(), and then the digest kernel. */
CUresult memory_prepare_device(struct device *device, size_t size);

/* What the pool has of that size. `allocations` is 0 unless that is more than this process has.
 * Needs the lock. */
struct predict_reply size_predict(const struct device *device, size_t size);

/* The driver's allocations. `caller` is the hook's return address. */

/* Whether the name of its library's file begins so. */
bool caller_is_in(const void *caller, const char *prefix);

/* Such a library's buffers are written by network cards and by other GPUs, even by ones that this
 * process cannot see. They stay the driver's. */
bool caller_communicates(const void *caller);

/* The course of one call that takes GPU memory. It starts as all zero. */
struct attempt {
    struct device *device;
    size_t bytes;
    CUstream stream; /* NULL unless it is stream-ordered */
    struct pressure pressure;
    int64_t deadline; /* set when it first runs out of memory */
    bool reclaimed, charged;
};

/* After out-of-memory: makes room, and says whether to call again. pressure_end_call() follows
 * the last try. */
bool attempt_make_room(struct attempt *attempt);

/* Sets the GPU, for a call that does not use the current context's. */
struct attempt *attempt_set_device(struct attempt *attempt, CUdevice device);

/* Sets the current context's, unless one is set. */
void attempt_default_device(struct attempt *attempt);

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

/* This and the next five need the memory lock. */
void driver_memory_forget_context(CUcontext context);

/* For a handle of the driver that we hold on behalf of the program. */
void driver_memory_add_handle(struct device *device, uint64_t handle, size_t size);
void driver_memory_drop_handle(uint64_t handle);

/* The program's own VMM memory lasts while it is mapped, even after its handle is released. */
void driver_memory_retained(uint64_t handle);
void driver_memory_mapped(CUdeviceptr address, size_t size, uint64_t handle);
void driver_memory_unmapped(CUdeviceptr address, size_t size);

/* Free memory */

/* After the driver's cuMemGetInfo has given `result`, which is passed through. */
CUresult memory_get_info(CUresult result, size_t *free_bytes);

/* The same figure for NVML, from the card's true ones. The process need not have used CUDA. */
uint64_t memory_free_for_nvml(const char *uuid, uint64_t free_bytes, uint64_t total_bytes);

/* The driver's pool does not know of the stream-ordered allocations that we serve. These put them
 * into its figures. None needs the memory lock. */

/* The program has got that much of it, or if negative has freed it. Any allocation will do. */
void stream_pool_count(const struct allocation *allocation, int64_t bytes);

/* After the driver has done each of these. */
void stream_pool_read(CUmemoryPool pool, CUmemPool_attribute attribute, void *value);
void stream_pool_set(CUmemoryPool pool, CUmemPool_attribute attribute);
void stream_pool_trimmed(CUmemoryPool pool, size_t kept);
