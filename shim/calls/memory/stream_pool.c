/* Our share in the figures of the driver's stream-ordered pools. */
#include <pthread.h>

#include "shim/base/thread.h"
#include "shim/calls/memory/memory.h"

#define ATTRIBUTE(name) CU_MEMPOOL_ATTR_##name

/* Only a device's default pool has memory of ours. */
static struct share {
    _Atomic(CUmemoryPool) pool;
    uint64_t bytes;
    uint64_t kept; /* the reserve that the pool would still have, were its threshold no limit */
    uint64_t used_high, reserved_high; /* from before `bytes` last changed */
} shares[MAX_DEVICES];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct share *share_of(CUmemoryPool pool) {
    for (size_t i = 0; pool && i < LENGTH(shares); i++)
        if (shares[i].pool == pool)
            return &shares[i];
    return NULL;
}

static uint64_t drivers(const struct share *share, CUmemPool_attribute attribute) {
    uint64_t value = 0;
    driver.cuMemPoolGetAttribute(share->pool, attribute, &value);
    return value;
}

static uint64_t with_ours(const struct share *share, CUmemPool_attribute attribute) {
    return drivers(share, attribute) + share->bytes;
}

/* We give freed memory back at once, where the pool would keep it up to its threshold. */
static uint64_t reserved(const struct share *share) {
    return MAX(with_ours(share, ATTRIBUTE(RESERVED_MEM_CURRENT)),
               MIN(share->kept, drivers(share, ATTRIBUTE(RELEASE_THRESHOLD))));
}

static uint64_t used_high(const struct share *share) {
    return MAX(MAX(share->used_high, with_ours(share, ATTRIBUTE(USED_MEM_HIGH))),
               with_ours(share, ATTRIBUTE(USED_MEM_CURRENT)));
}

static uint64_t reserved_high(const struct share *share) {
    return MAX(MAX(share->reserved_high, with_ours(share, ATTRIBUTE(RESERVED_MEM_HIGH))),
               reserved(share));
}

/* The driver's high marks start again, since they add up with ours only while that stands still. */
void stream_pool_count(const struct allocation *allocation, int64_t bytes) {
    if (!allocation->stream_pool)
        return;
    struct share *share = &shares[allocation->device->ordinal];
    RELAXED_CAPTURE_SCOPE;
    MUTEX_SCOPE(&mutex);
    share->pool = allocation->stream_pool;
    share->used_high = used_high(share);
    share->reserved_high = reserved_high(share);
    share->kept = reserved(share);
    driver.cuMemPoolSetAttribute(share->pool, ATTRIBUTE(USED_MEM_HIGH), &(uint64_t){0});
    driver.cuMemPoolSetAttribute(share->pool, ATTRIBUTE(RESERVED_MEM_HIGH), &(uint64_t){0});
    share->bytes += (uint64_t)bytes;
}

void stream_pool_read(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    const struct share *share = share_of(pool);
    if (!share)
        return;
    MUTEX_SCOPE(&mutex);
    if (attribute == ATTRIBUTE(USED_MEM_CURRENT))
        *(uint64_t *)value += share->bytes;
    else if (attribute == ATTRIBUTE(USED_MEM_HIGH))
        *(uint64_t *)value = used_high(share);
    else if (attribute == ATTRIBUTE(RESERVED_MEM_CURRENT))
        *(uint64_t *)value = reserved(share);
    else if (attribute == ATTRIBUTE(RESERVED_MEM_HIGH))
        *(uint64_t *)value = reserved_high(share);
}

void stream_pool_set(CUmemoryPool pool, CUmemPool_attribute attribute) {
    struct share *share = share_of(pool);
    MUTEX_SCOPE(&mutex);
    if (share && attribute == ATTRIBUTE(USED_MEM_HIGH))
        share->used_high = 0;
    if (share && attribute == ATTRIBUTE(RESERVED_MEM_HIGH))
        share->reserved_high = reserved(share);
}

void stream_pool_trimmed(CUmemoryPool pool, size_t kept) {
    struct share *share = share_of(pool);
    MUTEX_SCOPE(&mutex);
    if (share)
        share->kept = MIN(share->kept, kept);
}

void stream_pool_withhold(size_t *free_bytes) {
    CUdevice ordinal = 0;
    if (driver.cuCtxGetDevice(&ordinal) || ordinal >= MAX_DEVICES || !shares[ordinal].pool)
        return;
    struct share *share = &shares[ordinal];
    MUTEX_SCOPE(&mutex);
    /* A pool gives up its reserve when others need the room. */
    const uint64_t held = with_ours(share, ATTRIBUTE(RESERVED_MEM_CURRENT));
    share->kept = MIN(share->kept, held + *free_bytes);
    *free_bytes -= MIN(*free_bytes, excess(reserved(share), held));
}
