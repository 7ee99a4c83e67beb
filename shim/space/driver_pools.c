#include "shim/space/driver_pools.h"

#include "shim/base/table.h"
#include "shim/base/thread.h"
#include "shim/sync/lock.h"

struct own_pool {
    struct table_node node;
    CUmemoryPool handle;
    CUdevice ordinal;
};

static struct table own_pools;
static pthread_mutex_t pools_mutex = PTHREAD_MUTEX_INITIALIZER;

void driver_pool_add(CUmemoryPool pool, CUmemLocation location) {
    CALL_SCOPE;
    MUTEX_SCOPE(&pools_mutex);
    struct own_pool *own = table_obtain(&own_pools, &pool, sizeof(CUmemoryPool), sizeof *own);
    if (own)
        own->ordinal = location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : -1;
}

void driver_pool_remove(CUmemoryPool pool) {
    CALL_SCOPE;
    MUTEX_SCOPE(&pools_mutex);
    struct own_pool *own = table_find(&own_pools, &pool, sizeof(CUmemoryPool));
    if (own)
        table_delete(&own_pools, own);
}

static uint64_t cached_in(CUmemoryPool pool, bool trims) {
    uint64_t reserved = 0, used = 0;
    driver.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    driver.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    if (trims && reserved > used)
        driver.cuMemPoolTrimTo(pool, 0);
    return excess(reserved, used);
}

uint64_t driver_pools_cached(const struct device *device, bool trims) {
    CUmemoryPool pool = NULL;
    RELAXED_CAPTURE_SCOPE;
    if (!driver.cuMemPoolTrimTo || driver.cuDeviceGetDefaultMemPool(&pool, device->ordinal))
        return 0;
    uint64_t bytes = cached_in(pool, trims);
    MUTEX_SCOPE(&pools_mutex);
    for (const struct own_pool *own = table_first(&own_pools); own; own = table_next(own))
        bytes += own->ordinal == device->ordinal ? cached_in(own->handle, trims) : 0;
    return bytes;
}
