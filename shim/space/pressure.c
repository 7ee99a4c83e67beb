#include "shim/space/pressure.h"

#include "shim/base/text.h"
#include "shim/client/requests.h"
#include "shim/sync/lock.h"

static bool query_free(const struct device *device, size_t *free_bytes) {
    CUdevice current = 0;
    size_t total = 0;
    RELAXED_CAPTURE_SCOPE;
    if (memory_lock_is_mine()) {
        *free_bytes = device_free_bytes(device);
        return true;
    }
    return driver.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == device->ordinal &&
           driver.cuMemGetInfo(free_bytes, &total) == CUDA_SUCCESS;
}

static bool evict(const struct device *device, uint64_t bytes) {
    const uint64_t evicted = request_evict(device->id, bytes);
    if (evicted)
        log_debug("evicted %s of idle weights from GPU %d", text_gib(evicted).text,
                  device->ordinal);
    return evicted > 0;
}

/* Idle extents go before anybody is swapped, and neither for a request that would fail all the
 * same. */
static enum help take_room(struct pressure *pressure, struct device *device, size_t bytes,
                           uint64_t idle_bytes, bool may_evict, int64_t deadline) {
    size_t free_bytes = 0;
    const bool known = bytes && query_free(device, &free_bytes);
    uint64_t shortfall = known ? MAX(excess(bytes, free_bytes), 1) : bytes ? bytes : BLIND_EVICTION;
    if (idle_bytes && (!known || shortfall <= idle_bytes))
        return may_evict && evict(device, shortfall) ? HELP_GIVEN : HELP_NO;
    /* Memory that has come back meanwhile is no reason to swap. */
    if (known && bytes <= free_bytes && !pressure->saw_room) {
        pressure->saw_room = true;
        return HELP_NO;
    }
    if (!known)
        shortfall = MAX(MIN(shortfall, neighbours_offer(device->id, deadline)), 1);
    if (!memory_lock_is_mine())
        return neighbours_ask(&pressure->asking, device->id, shortfall - idle_bytes, deadline);
    if (pressure->may_unlock) {
        UNLOCKED_SCOPE;
        return neighbours_ask(&pressure->asking, device->id, shortfall - idle_bytes, deadline);
    }
    if (neighbours_offer(device->id, MAX(deadline, clock_now())) >= shortfall - idle_bytes)
        device->awaited_bytes = bytes;
    return HELP_NO;
}

bool pressure_relieve(struct pressure *pressure, struct device *device, size_t bytes,
                      int64_t deadline) {
    struct failure ignored;
    if (settings.mode == MODE_TRACE || bytes > device->total_bytes ||
        (!client_connect(false, &ignored) && !neighbours_offer(device->id, deadline)))
        return false;
    const int64_t now = clock_now();
    if (!pressure->started)
        pressure->started = now;
    const bool late = now > deadline;

    struct usage_reply pool = request_usage(device->id);
    int64_t since_eviction = pressure->evicted_at ? now - pressure->evicted_at : FOREVER;
    const int swaps = pressure->asking.turns;
    if (memory_lock_is_mine())
        device->awaited_bytes = 0;
    const enum help answer = since_eviction < BETWEEN_EVICTIONS
                                 ? HELP_NO
                                 : take_room(pressure, device, bytes, pool.idle_bytes,
                                             !late || !pressure->has_evicted, deadline);
    if (memory_lock_is_mine() && device->awaited_bytes)
        return false;
    if (answer == HELP_GIVEN) {
        pressure->evicted_at = clock_now();
        /* What a neighbour gave may have gone idle in the pool, and gets an eviction of its own. */
        pressure->has_evicted = pressure->asking.turns == swaps;
        return true;
    }
    /* One that has gone since the last look may still have been in the way of the last try. */
    const bool saw_transient = pressure->sees_transient;
    pressure->sees_transient = election_neighbour_has_trial(&device->election) ||
                               election_neighbour_has_transient(&device->election);
    if (saw_transient || pressure->sees_transient)
        pressure->transient_seen_at = now;
    const bool waiting_may_help =
        now - MAX(pressure->started, pressure->transient_seen_at) < DEATH_NOTICE_LAG ||
        pool.since_death < DEATH_LAG || pool.wanted_bytes;
    if (pool.wanted_bytes)
        neighbours_ring_all();
    if (answer == HELP_NO && since_eviction >= EVICTION_LAG && (late || !waiting_may_help)) {
        neighbours_explain_refusal(device->id, device->ordinal);
        return false;
    }
    clock_sleep(POLL_INTERVAL);
    return true;
}

bool pressure_await_room(struct device *device, size_t bytes, bool may_unlock, int64_t deadline) {
    for (struct pressure pressure = {.may_unlock = may_unlock}; !device_has_room(device, bytes);)
        if (!pressure_relieve(&pressure, device, bytes, deadline))
            return false;
    return true;
}
