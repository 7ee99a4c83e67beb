#include "shim/space/pressure.h"

#include "shim/arbiter/model.h"
#include "shim/base/log.h"
#include "shim/base/proc.h"
#include "shim/client/requests.h"
#include "shim/space/driver_pools.h"
#include "shim/space/swap/swapped.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

THREAD_LOCAL struct bid *pressure_bid;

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

static uint64_t room_on(const struct device *device) {
    size_t free_bytes = 0;
    return (query_free(device, &free_bytes) ? free_bytes : 0) +
           request_usage(device->id).idle_bytes;
}

static void pause_unlocked(int64_t duration) {
    const bool is_locked = memory_lock_is_mine();
    if (is_locked)
        memory_unlock();
    clock_sleep(duration);
    if (is_locked)
        memory_lock();
}

/* Where free memory cannot be read, whatever a holder gives is worth another try. */
static bool await_turn(const struct device *device, struct wants wants, bool knows_room) {
    struct bid *bid = pressure_bid;
    if (!bid && !(bid = pressure_bid = calloc(1, sizeof *bid)))
        return false;
    bid->answered_at = 0; /* what came then has been used */
    for (const uint64_t freed = bid->freed_bytes; !process.exiting;) {
        const enum turn_step step = bid_press(bid, &wants);
        if (step == TURN_GO || step == TURN_NEVER || (!knows_room && bid->freed_bytes > freed))
            return step != TURN_NEVER;
        pause_unlocked(bid_pause(bid));
        wants.items->room = knows_room ? room_on(device) : 0;
    }
    return false;
}

void pressure_drop_bid(void) {
    CALL_SCOPE;
    bid_end(pressure_bid, pressure_bid->freed_bytes);
    free(pressure_bid);
    pressure_bid = NULL;
}

static bool ask_to_await(struct device *device, const struct wants *wants) {
    if (bid_preview(pressure_bid ? pressure_bid : &(struct bid){0}, wants).step == TURN_NEVER)
        return false;
    device->awaited_bytes = wants->items->bytes;
    return true;
}

bool pressure_prefers_turn(struct device *device, size_t bytes, struct terms terms) {
    return terms.host == HOST_NOT_YET &&
           ask_to_await(
               device, &(struct wants){{{device->id, device->ordinal, bytes, room_on(device)}}, 1});
}

/* Idle extents go before anybody is swapped, and neither for a request that would fail all the
 * same. Returns whether it has made any room. */
static bool take_room(struct pressure *pressure, struct device *device, size_t bytes,
                      bool may_evict) {
    const uint64_t idle_bytes = request_usage(device->id).idle_bytes;
    size_t free_bytes = 0;
    const bool known = query_free(device, &free_bytes);
    const uint64_t shortfall = bytes ? MAX(excess(bytes, free_bytes), 1) : BLIND_EVICTION;
    if (idle_bytes && (!known || !bytes || shortfall <= idle_bytes)) {
        const bool evicted = may_evict && evict(device, shortfall);
        pressure->has_evicted |= evicted;
        return evicted;
    }
    /* Memory that has come back meanwhile is no reason to swap. */
    if (known && bytes && bytes <= free_bytes && !pressure->saw_room) {
        pressure->saw_room = true;
        return false;
    }
    const uint64_t lacking =
        known && bytes ? shortfall - idle_bytes : MIN(shortfall, neighbours_yieldable(device->id));
    const uint64_t room = free_bytes + idle_bytes;
    const struct wants wants = {{{device->id, device->ordinal, room + MAX(lacking, 1), room}}, 1};
    if (memory_lock_is_mine() && !pressure->may_unlock) {
        ask_to_await(device, &wants);
        return false;
    }
    if (!await_turn(device, wants, known))
        return false;
    /* What a neighbour gave may have gone idle in the pool. */
    if (query_free(device, &free_bytes) && free_bytes < wants.items->bytes)
        evict(device, wants.items->bytes - free_bytes);
    pressure->has_evicted = false;
    return true;
}

bool pressure_may_pass(struct pressure *pressure, const struct device *device) {
    const int64_t now = clock_now();
    const struct usage_reply pool = request_usage(device->id);
    const struct company company = neighbours_on(&device->id, model_own()->key);
    /* Our own can end only while the lock is let go. */
    const bool sees_transient =
        (pressure->may_unlock && pressure->has_merged && device->transients) ||
        election_neighbour_has_trial(&device->election) ||
        election_neighbour_has_transient(&device->election);
    /* A neighbour may be dying, or have had a transient in the way of the try. A process with
     * no memory yet may follow one outside the pool. Only a call's last try waits for that. */
    const bool is_last = !pressure->has_fallback && (!pressure->is_step || pressure->has_merged);
    const bool lags = pressure->hopes_until == FOREVER || pool.has_just_freed ||
                      (is_last && (company.exists || pool.own_model_bytes || !process.progress));
    /* The lag begins at the first look without a transient, so that one more try is certain. */
    if (sees_transient)
        pressure->hopes_until = FOREVER;
    else if (!pressure->hopes_until || pressure->hopes_until == FOREVER)
        pressure->hopes_until = now + (lags ? DEATH_NOTICE_LAG : 0);
    /* Replicas that upload side by side find their equal copies only when they pause. */
    pressure->sees_merge = pool.wanted_bytes || (pressure->has_merged && company.loads);
    if (pool.wanted_bytes)
        neighbours_ring_all();
    return now < pressure->hopes_until || pool.since_death < DEATH_LAG ||
           (pressure->has_merged && pool.has_just_freed) || pressure->sees_merge;
}

bool pressure_relieve(struct pressure *pressure, struct device *device, size_t bytes,
                      int64_t deadline) {
    if (settings.mode == MODE_TRACE || bytes > device->total_bytes)
        return false;
    if (bytes && !pressure->has_trimmed) {
        pressure->has_trimmed = true;
        if (driver_pools_cached(device, true))
            return true;
    }
    /* Members hold memory that will come back, whether or not their keeper lives. */
    if (!client_connect(false, FAILURE_IGNORED) &&
        !neighbours_on(&device->id, (struct digest){0}).exists)
        return false;
    const int64_t now = clock_now();
    const bool late = now > deadline;
    const int64_t since_eviction = pressure->evicted_at ? now - pressure->evicted_at : FOREVER;
    if (memory_lock_is_mine())
        device->awaited_bytes = 0;
    if (since_eviction >= BETWEEN_EVICTIONS &&
        take_room(pressure, device, bytes, !late || !pressure->has_evicted)) {
        pressure->evicted_at = clock_now();
        return true;
    }
    if (memory_lock_is_mine() && device->awaited_bytes)
        return false;
    const bool may_pass = pressure_may_pass(pressure, device);
    if (since_eviction >= EVICTION_LAG && (late || !may_pass)) {
        neighbours_explain_refusal(device->id, device->ordinal);
        return false;
    }
    if (pressure->sees_merge && pressure->is_step && !pressure->may_unlock) {
        device->awaited_bytes = bytes;
        return false;
    }
    (pressure->may_unlock ? pause_unlocked : clock_sleep)(POLL_INTERVAL);
    return true;
}

bool pressure_await_room(struct device *device, size_t bytes, bool may_unlock, struct terms terms) {
    struct pressure pressure = {.is_step = true,
                                .has_merged = terms.last,
                                .has_fallback = terms.has_fallback,
                                .may_unlock = may_unlock};
    bool hopeful = true;
    device->room_waiters++;
    while (hopeful && !device_has_room(device, bytes))
        hopeful = pressure_relieve(&pressure, device, bytes, terms.deadline);
    device->room_waiters--;
    return hopeful;
}

/* -- Host memory -- */

static uint64_t bytes_in_use, backups; /* as stand-ins, and for swapping */
static struct failure drivers_refusal;

bool host_memory_is_due(struct terms terms) {
    return terms.host >= HOST_IF_FULL || (terms.host == HOST_NOT_YET && bytes_in_use);
}

static uint64_t cap(void) {
    return amount_bytes(settings.host_memory, available_host_bytes() + bytes_in_use + backups);
}

uint64_t host_memory_headroom(uint64_t wanted, struct failure *failure) {
    if (settings.strict)
        return fail(failure, "WEIGHTPOOL_STRICT is set");
    if (!settings.host_memory.bytes && settings.host_memory.fraction <= 0)
        return fail(failure, "WEIGHTPOOL_HOST_MEMORY is 0");
    if (drivers_refusal.text[0])
        return fail(failure, "%s", drivers_refusal.text);
    const uint64_t most = cap(), used = bytes_in_use + backups;
    if (used + wanted > most)
        fail(failure, "%s would pass the cap of %s (WEIGHTPOOL_HOST_MEMORY)",
             text_gib(used + wanted).text, text_gib(most).text);
    return excess(most, used);
}

bool host_memory_has_backups(void) {
    return backups;
}

bool host_memory_is_over_cap(void) {
    return backups && bytes_in_use + backups > cap();
}

void host_memory_count(int64_t backup_bytes) {
    backups += (uint64_t)backup_bytes;
}

bool host_memory_allows(uint64_t bytes, struct failure *failure) {
    if (backups && bytes > host_memory_headroom(bytes, failure))
        backups_trim(true);
    return bytes <= host_memory_headroom(bytes, failure);
}

bool host_memory_pin(const struct device *device, size_t bytes, vmm_handle *handle,
                     struct failure *failure) {
    const CUresult result = vmm_create_on_host(&device->vmm, bytes, handle);
    if (result != CUDA_SUCCESS)
        fail(failure, "the driver does not map it for the GPU (%s)", driver_error_name(result));
    /* The attributes promise it in containers where it never works. */
    if (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE)
        drivers_refusal = *failure;
    return result == CUDA_SUCCESS;
}

bool host_memory_works(const struct device *device, struct failure *failure) {
    static bool works;
    if (works || !host_memory_headroom(1, failure))
        return works;
    DEVICE_SCOPE(device);
    vmm_handle handle = 0;
    works = host_memory_pin(device, arena.page_size, &handle, failure);
    if (works)
        driver.cuMemRelease(handle);
    return works;
}

static void explain_refusal(const struct device *device, const char *cause) {
    if (FIRST_TIME())
        log_warn("GPU %d is full, and host memory cannot stand in: %s", device->ordinal, cause);
}

bool host_memory_has_room(const struct device *device, uint64_t bytes) {
    struct failure failure;
    if (host_memory_allows(bytes, &failure))
        return true;
    explain_refusal(device, failure.text);
    return false;
}

CUresult host_memory_create(struct device *device, size_t bytes, vmm_handle *handle) {
    struct failure failure;
    if (!host_memory_allows(bytes, &failure) || !host_memory_pin(device, bytes, handle, &failure)) {
        explain_refusal(device, failure.text);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (FIRST_TIME())
        log_warn("GPU %d is full, so host memory stands in, which is slow; it moves back when "
                 "there is room, and `weightpool status` shows how much",
                 device->ordinal);
    bytes_in_use += bytes;
    device->host_bytes += bytes;
    return CUDA_SUCCESS;
}

void host_memory_note_released(struct device *device, size_t bytes) {
    bytes_in_use -= bytes;
    device->host_bytes -= bytes;
}

void credit_note_given(struct device *device, uint64_t bytes) {
    device->credit_mark = bytes ? bytes + device->attached_bytes + device->host_bytes : 0;
}

uint64_t credit_left(const struct device *device) {
    return excess(device->credit_mark, device->attached_bytes + device->host_bytes);
}
