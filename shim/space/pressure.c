#include "shim/space/pressure.h"

#include "shim/base/text.h"
#include "shim/client/requests.h"
#include "shim/sync/lock.h"

static bool query_free(const struct device *device, size_t *free_bytes) {
    CUdevice current = 0;
    size_t total = 0;
    RELAXED_CAPTURE_SCOPE;
    return driver.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == device->ordinal &&
           driver.cuMemGetInfo(free_bytes, &total) == CUDA_SUCCESS;
}

/* Nothing is evicted for a request that would fail all the same. */
static bool evict_for(const struct device *device, size_t bytes, uint64_t idle_bytes) {
    size_t free_bytes = 0;
    uint64_t shortfall = bytes ? bytes : BLIND_EVICTION;
    if (bytes && query_free(device, &free_bytes)) {
        shortfall = MAX(excess(bytes, free_bytes), 1);
        if (shortfall > idle_bytes)
            return false;
    }
    uint64_t evicted = idle_bytes ? request_evict(device->id, shortfall) : 0;
    if (evicted)
        log_debug("evicted %s of idle weights from GPU %d", text_gib(evicted).text,
                  device->ordinal);
    return evicted > 0;
}

bool pressure_relieve(struct pressure *pressure, const struct device *device, size_t bytes,
                      int64_t deadline) {
    struct failure ignored;
    if (settings.mode == MODE_TRACE || bytes > device->total_bytes ||
        !client_connect(false, &ignored))
        return false;
    const int64_t now = clock_now();
    if (!pressure->started)
        pressure->started = now;
    const bool late = now > deadline;

    struct usage_reply pool = request_usage(device->id);
    int64_t since_eviction = pressure->evicted_at ? now - pressure->evicted_at : FOREVER;
    if (since_eviction >= BETWEEN_EVICTIONS && !(late && pressure->evicted_at) &&
        evict_for(device, bytes, pool.idle_bytes)) {
        pressure->evicted_at = clock_now();
        return true;
    }
    if (election_neighbour_has_trial(&device->election) ||
        election_neighbour_has_transient(&device->election))
        pressure->transient_seen_at = now;
    const bool waiting_may_help =
        now - MAX(pressure->started, pressure->transient_seen_at) < DEATH_NOTICE_LAG ||
        pool.since_death < DEATH_LAG;
    if (since_eviction >= EVICTION_LAG && (late || !waiting_may_help))
        return false;
    clock_sleep(ROOM_RETRY_INTERVAL);
    return true;
}
