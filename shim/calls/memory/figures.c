/* What cuMemGetInfo, NVML and the driver's stream-ordered pools say. Engines size their caches from
 * free memory, and decide from it whether a model fits, so it has to show what the process can
 * really get. The total stays true. */
#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "shim/arbiter/protocol.h"
#include "shim/base/thread.h"
#include "shim/calls/memory/memory.h"
#include "shim/client/client.h"
#include "shim/client/requests.h"
#include "shim/client/server.h"
#include "shim/member/first_use.h"
#include "shim/member/member.h"
#include "shim/rules/free_memory.h"
#include "shim/space/pressure.h"
#include "shim/space/release.h"
#include "shim/space/usage.h"
#include "shim/sync/process.h"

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

/* Programs add a pool's unused reserve to free memory, so it must not be both. */
static void stream_pool_withhold(size_t *free_bytes) {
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

static uint64_t swappable_on(const struct device *device) {
    return process.loading
               ? neighbours_swappable_bytes(settings.directory, model_own()->key, device->id)
               : 0;
}

/* `free_bytes` is from before the lock, and stands only if the driver cannot be asked again. */
static uint64_t report(struct device *device, size_t free_bytes, bool connected) {
    DRIVER_LOCK_SCOPE;
    /* Neighbours may be swapping or loading. Each shows its memory before it takes it and until it
     * has let go, so free memory is read between two looks at them. */
    const uint64_t swappable = swappable_on(device);
    DEVICE_SCOPE(device);
    if (device_scope == CUDA_SUCCESS)
        driver.cuMemGetInfo(&free_bytes, &(size_t){0});
    const struct usage_reply pool = connected ? request_usage(device->id) : (struct usage_reply){0};
    const uint64_t still_swappable = swappable_on(device);
    const struct usage *usage = usage_of(device);
    const struct free_memory_facts facts = {
        .free = free_bytes,
        .total = device->total_bytes,
        .idle = pool.idle_bytes + release_pending_bytes(device),
        .swappable = MAX(swappable, still_swappable),
        .own_model = pool.own_model_bytes,
        .starting = process.loading && process.sharing && device->support != SUPPORT_ABSENT,
        .unbacked = usage->unbacked_bytes + device->swapped_bytes,
        .uploaded = device->uploaded_bytes,
        .weights = usage->shared_bytes + usage->deferred_bytes + usage->candidate_bytes,
        .headroom = usage_headroom(device, COUNT_UNWRITTEN),
        .model_files = device->limit ? model_own()->file_bytes : 0,
    };
    credit_note_given(device, free_memory_credit(facts));
    return free_memory_report(facts);
}

CUresult memory_get_info(CUresult result, size_t *free_bytes) {
    if (result != CUDA_SUCCESS || !free_bytes || settings.mode == MODE_TRACE)
        return trouble_explain_fault(result);
    CALL_SCOPE;
    struct attempt here = {0};
    attempt_default_device(&here);
    struct device *device = here.device;
    if (!device)
        return result;
    struct failure ignored;
    /* Even without a pool, so that the first process looks at its mappings when replicas will. */
    model_own();
    const bool joined = heartbeat_join(false, &ignored);
    slow_path_reclaim(false, clock_now() + CALL_PATIENCE);
    /* A writer has memory that does not count as ours yet. One may also begin after the wait, so
     * the figure stands only if there is none when it has been read. */
    const size_t drivers_figure = *free_bytes;
    for (int waits = 0;; waits++) {
        const bool may_wait =
            joined && process.sharing && !device->elected && waits < MOST_WRITER_WAITS;
        if (may_wait)
            election_await_writer(&device->election);
        const bool connected = joined && client_connect(false, &ignored);
        first_use_heed_faults(device);
        *free_bytes = report(device, drivers_figure, connected);
        if (!may_wait || !election_has_writer(&device->election))
            break;
    }
    stream_pool_withhold(free_bytes);
    return result;
}

/* Ollama asks from a process of its own. Its daemon never runs a model twice, and after an unload
 * it waits until the figure has risen by that runner's weights. */
static bool asks_for_daemon_with_model(const struct settings *own, struct digest model) {
    return strcmp(program_invocation_short_name, "ollama") == 0 &&
           sibling_has_model(own->directory, model);
}

/* As report(), for a process that has nothing on that GPU. It may go on to fork, change its
 * environment and map its model, so nothing is kept. */
static uint64_t report_to_outsider(struct gpu_id gpu, uint64_t free_bytes, uint64_t total_bytes) {
    struct settings own;
    settings_peek(&own);
    if (own.mode == MODE_OFF || own.mode == MODE_TRACE)
        return free_bytes;
    const struct model model = model_peek(&own);
    const struct usage_reply pool = visit_usage(own.directory, model.key, gpu);
    const uint64_t limit = amount_bytes(own.memory_limit, total_bytes);
    return free_memory_report((struct free_memory_facts){
        .free = free_bytes,
        .total = total_bytes,
        .idle = pool.idle_bytes,
        .swappable = neighbours_swappable_bytes(own.directory, model.key, gpu),
        .own_model = pool.own_model_bytes,
        .starting = process.loading && !asks_for_daemon_with_model(&own, model.key),
        .headroom = limit ? limit : UINT64_MAX,
        .model_files = model.file_bytes,
    });
}

static bool has_allocated(const struct device *device) {
    LOCK_SCOPE;
    return device->elected || device->driver_bytes_charged;
}

uint64_t memory_free_for_nvml(const char *uuid, uint64_t free_bytes, uint64_t total_bytes) {
    CALL_SCOPE;
    struct gpu_id gpu;
    if (!gpu_id_parse(uuid, &gpu))
        return free_bytes;
    for (struct device *device = devices; device && memory_active; device = device->next)
        if (gpu_id_equal(device->id, gpu) && settings.mode != MODE_TRACE &&
            (has_allocated(device) || client_is_connected()))
            return report(device, free_bytes, client_connect(false, FAILURE_IGNORED));
    return report_to_outsider(gpu, free_bytes, total_bytes);
}
