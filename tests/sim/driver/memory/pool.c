// Stream-ordered allocation. Freed memory stays in its pool, and charged, until a synchronisation.
#include "tests/sim/driver/memory/pool.h"

#include "tests/sim/driver/graph/capture.h"
#include "tests/sim/driver/memory/allocate.h"
#include "tests/sim/driver/work/stream.h"

#include <utlist.h>

#define ATTRIBUTE(name) CU_MEMPOOL_ATTR_##name

static struct pool *pools;

static struct pool *pool_new(CUdevice device) {
    struct pool *pool = must_allocate(sizeof *pool);
    pool->device = device;
    pool->rights = (struct rights){1U << device, 1U << device};
    for (int i = ATTRIBUTE(REUSE_FOLLOW_EVENT_DEPENDENCIES); i < ATTRIBUTE(RELEASE_THRESHOLD); i++)
        pool->attributes[i] = 1;
    object_add(&pool->object, OBJECT_POOL);
    LL_PREPEND(pools, pool);
    return pool;
}

static struct pool *default_pool(CUdevice device) {
    if (!devices[device].default_pool)
        devices[device].default_pool = pool_new(device);
    return devices[device].default_pool;
}

static struct pool *current_pool(CUdevice device) {
    return devices[device].pool ? devices[device].pool : default_pool(device);
}

// Each current value is followed by its high mark.
static void count_up(struct pool *pool, CUmemPool_attribute current, size_t size) {
    uint64_t *values = &pool->attributes[current];
    values[0] += size;
    if (values[0] > values[1])
        values[1] = values[0];
}

static void give_back(struct region *region) {
    region->pool->attributes[ATTRIBUTE(RESERVED_MEM_CURRENT)] -= region->range.size;
    allocation_free(region);
}

void pool_free_now(struct region *region) {
    region->pool->attributes[ATTRIBUTE(USED_MEM_CURRENT)] -= region->range.size;
    give_back(region);
}

static void trim(struct pool *pool, size_t kept) {
    struct region **link = &pool->freed;
    while (*link && pool->attributes[ATTRIBUTE(RESERVED_MEM_CURRENT)] > kept) {
        struct region *region = *link;
        if (queue_reached(region->freed_on, region->freed_after)) {
            *link = region->next_freed;
            give_back(region);
        } else {
            link = &region->next_freed;
        }
    }
}

void pools_release_excess(void) {
    struct pool *pool;
    LL_FOREACH (pools, pool) {
        trim(pool, pool->attributes[ATTRIBUTE(RELEASE_THRESHOLD)]);
    }
}

static struct region *reuse(struct pool *pool, size_t size, const struct stream *stream) {
    for (struct region **link = &pool->freed; *link; link = &(*link)->next_freed) {
        struct region *region = *link;
        if (region->range.size == size &&
            (region->freed_on == stream || queue_reached(region->freed_on, region->freed_after))) {
            *link = region->next_freed;
            region->freed_on = NULL;
            region->id = unique_id();
            return region;
        }
    }
    return NULL;
}

static CUresult grow(struct pool *pool, size_t size, struct region **region) {
    if (pool->limit && pool->attributes[ATTRIBUTE(RESERVED_MEM_CURRENT)] + size > pool->limit)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct region model = {
        .range.size = size, .kind = REGION_POOLED, .device = pool->device, .pool = pool};
    TRY(allocation_create(model, region));
    count_up(pool, ATTRIBUTE(RESERVED_MEM_CURRENT), size);
    return CUDA_SUCCESS;
}

static CUresult obtain(struct pool *pool, size_t size, struct stream *stream,
                       struct region **region) {
    *region = stream->capture ? NULL : reuse(pool, size, stream);
    if (*region || grow(pool, size, region) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    // A real pool would piece the memory together from what this stream has freed.
    if (pool->freed)
        queue_await(stream, queue_now());
    trim(pool, 0);
    return grow(pool, size, region);
}

static CUresult allocate(CUdeviceptr *address, size_t size, struct pool *pool, CUstream handle) {
    VALID(address);
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    if (!stream->capture)
        TRY(capture_check_unsafe_call());
    if (size == 0) {
        *address = 0;
        return CUDA_SUCCESS;
    }
    struct region *region;
    TRY(obtain(pool ? pool : current_pool(stream->context->device), size, stream, &region));
    count_up(region->pool, ATTRIBUTE(USED_MEM_CURRENT), size);
    *address = region->range.start;
    struct work node = {.kind = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .memory = region->range};
    return stream->capture ? stream_submit(stream, &node) : CUDA_SUCCESS;
}

STREAM_API(cuMemAllocAsync, , _ptsz, 11020, IN_CONTEXT, (CUdeviceptr *, address), (size_t, size),
           (CUstream, stream)) {
    return allocate(address, size, NULL, stream);
}

STREAM_API(cuMemAllocFromPoolAsync, , _ptsz, 11020, IN_CONTEXT, (CUdeviceptr *, address),
           (size_t, size), (CUmemoryPool, handle), (CUstream, stream)) {
    FIND(pool, pool, handle, OBJECT_POOL);
    return allocate(address, size, pool, stream);
}

static void run_free(const struct work *work) {
    struct region *region = region_overlapping(work->memory.start, 1);
    if (region && region->freed_on && region->kind == REGION_ORDINARY)
        allocation_free(region);
}

STREAM_API(cuMemFreeAsync, , _ptsz, 11020, IN_CONTEXT, (CUdeviceptr, address), (CUstream, handle)) {
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    if (!address)
        return CUDA_SUCCESS;
    struct region *region = region_at(address);
    VALID(region && region->range.start == address);
    VALID(region->kind == REGION_POOLED || (region->kind == REGION_ORDINARY && !stream->capture));
    struct work work = {.kind = CU_GRAPH_NODE_TYPE_MEM_FREE, .memory = region->range};
    if (stream->capture) // a graph may be launched again, so its memory stays
        return stream_submit(stream, &work);
    TRY(capture_check_unsafe_call());

    region->freed_on = stream;
    region->freed_after = queue_now() + 1; // the ticket of the work below
    if (region->kind == REGION_POOLED) {
        region->pool->attributes[ATTRIBUTE(USED_MEM_CURRENT)] -= region->range.size;
        LL_PREPEND2(region->pool->freed, region, next_freed);
    }
    work.run = run_free;
    return stream_submit(stream, &work);
}

API(cuDeviceGetDefaultMemPool, , 11020, HEALTHY, (CUmemoryPool *, handle), (CUdevice, device)) {
    VALID(handle);
    TRY(device_check(device));
    *handle = (CUmemoryPool)default_pool(device);
    return CUDA_SUCCESS;
}

API(cuDeviceGetMemPool, , 11020, HEALTHY, (CUmemoryPool *, handle), (CUdevice, device)) {
    VALID(handle);
    TRY(device_check(device));
    *handle = (CUmemoryPool)current_pool(device);
    return CUDA_SUCCESS;
}

API(cuDeviceSetMemPool, , 11020, HEALTHY, (CUdevice, device), (CUmemoryPool, handle)) {
    struct pool *pool = object_find(handle, OBJECT_POOL);
    VALID(pool && pool->device == device);
    devices[device].pool = pool;
    return CUDA_SUCCESS;
}

API(cuMemPoolCreate, , 11020, HEALTHY, (CUmemoryPool *, handle),
    (const CUmemPoolProps *, properties)) {
    VALID(handle && properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    TRY(device_check_location(&properties->location));
    if (properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct pool *pool = pool_new(properties->location.id);
    pool->limit = properties->maxSize;
    *handle = (CUmemoryPool)pool;
    return CUDA_SUCCESS;
}

API(cuMemPoolDestroy, , 11020, HEALTHY, (CUmemoryPool, handle)) {
    struct pool *pool = object_find(handle, OBJECT_POOL);
    VALID(pool && pool != devices[pool->device].default_pool);
    if (devices[pool->device].pool == pool)
        devices[pool->device].pool = NULL;
    object_remove(&pool->object);
    pool->attributes[ATTRIBUTE(RELEASE_THRESHOLD)] = 0;
    trim(pool, 0);
    return CUDA_SUCCESS;
}

API(cuMemPoolTrimTo, , 11020, HEALTHY | UNSAFE, (CUmemoryPool, handle), (size_t, kept)) {
    struct pool *pool = object_find(handle, OBJECT_POOL);
    VALID(pool);
    trim(pool, kept);
    return CUDA_SUCCESS;
}

static size_t attribute_size(CUmemPool_attribute attribute) {
    return attribute < ATTRIBUTE(RELEASE_THRESHOLD) ? sizeof(int) : sizeof(uint64_t);
}

API(cuMemPoolGetAttribute, , 11020, HEALTHY, (CUmemoryPool, handle),
    (CUmemPool_attribute, attribute), (void *, value)) {
    const struct pool *pool = object_find(handle, OBJECT_POOL);
    VALID(pool && value && attribute > 0 && attribute < COUNT_OF(pool->attributes));
    memcpy(value, &pool->attributes[attribute], attribute_size(attribute));
    return CUDA_SUCCESS;
}

API(cuMemPoolSetAttribute, , 11020, HEALTHY, (CUmemoryPool, handle),
    (CUmemPool_attribute, attribute), (void *, value)) {
    struct pool *pool = object_find(handle, OBJECT_POOL);
    VALID(pool && value && attribute > 0);
    if (attribute <= ATTRIBUTE(RELEASE_THRESHOLD)) {
        memcpy(&pool->attributes[attribute], value, attribute_size(attribute));
        return CUDA_SUCCESS;
    }
    VALID(attribute == ATTRIBUTE(RESERVED_MEM_HIGH) || attribute == ATTRIBUTE(USED_MEM_HIGH));
    VALID(*(uint64_t *)value == 0);
    pool->attributes[attribute] = pool->attributes[attribute - 1];
    return CUDA_SUCCESS;
}

API(cuMemPoolSetAccess, , 11020, HEALTHY, (CUmemoryPool, handle),
    (const CUmemAccessDesc *, changes), (size_t, count)) {
    struct pool *pool = object_find(handle, OBJECT_POOL);
    VALID(pool);
    TRY(rights_check(changes, count));
    struct rights rights = pool->rights;
    rights_change(&rights, changes, count);
    if (!(rights.write >> pool->device & 1))
        return CUDA_ERROR_INVALID_DEVICE;
    pool->rights = rights;
    return CUDA_SUCCESS;
}

API(cuMemPoolGetAccess, , 11020, HEALTHY, (CUmemAccess_flags *, flags), (CUmemoryPool, handle),
    (CUmemLocation *, location)) {
    const struct pool *pool = object_find(handle, OBJECT_POOL);
    VALID(pool && flags);
    TRY(device_check_location(location));
    *flags = rights_flags(pool->rights, location->id);
    return CUDA_SUCCESS;
}
