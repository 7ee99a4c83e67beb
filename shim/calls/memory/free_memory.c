/* What cuMemGetInfo says. Engines size their caches from it, and decide from it whether a model
 * fits, so it has to show what the process can really get. The total stays true. */
#include "shim/rules/free_memory.h"
#include "shim/calls/memory/memory.h"
#include "shim/calls/slow_path.h"
#include "shim/client/requests.h"
#include "shim/member/heartbeat.h"
#include "shim/space/host_memory.h"
#include "shim/space/release.h"
#include "shim/space/usage.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"

static uint64_t report(struct device *device, size_t free_bytes, bool connected) {
    const struct usage_reply pool = connected ? request_usage(device->id) : (struct usage_reply){0};
    LOCK_SCOPE;
    const struct usage *usage = usage_of(device);
    const struct free_memory_facts facts = {
        .free = free_bytes,
        .total = device->total_bytes,
        .idle = pool.idle_bytes + release_pending_bytes(device),
        .own_model = pool.own_model_bytes,
        .starting = process.loading && process.sharing && device->support != SUPPORT_ABSENT,
        .unbacked = usage->unbacked_bytes,
        .uploaded = device->uploaded_bytes,
        .weights = usage->shared_bytes + usage->deferred_bytes + usage->candidate_bytes,
        .headroom = usage_headroom(device, COUNT_UNWRITTEN),
        .model_files = device->limit ? model_own()->file_bytes : 0,
    };
    credit_note_given(device, free_memory_credit(facts));
    return free_memory_report(facts);
}

CUresult memory_get_info(CUresult (*query)(size_t *, size_t *), size_t *free_bytes, size_t *total) {
    CUresult result = query(free_bytes, total);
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
    bool stale = slow_path_reclaim(false, clock_now() + CALL_PATIENCE);
    /* The figure is read before looking for a writer. One that has taken memory by then either
     * still holds its lock, or has made its weights count as ours. */
    for (int waits = 0; waits <= MOST_WRITER_WAITS; waits++) {
        if (stale) {
            RELAXED_CAPTURE_SCOPE;
            driver.cuMemGetInfo(free_bytes, &(size_t){0});
        }
        stale = joined && process.sharing && !device->elected && waits < MOST_WRITER_WAITS &&
                election_await_writer(&device->election);
        if (!stale)
            break;
    }
    *free_bytes = report(device, *free_bytes, joined && client_connect(false, &ignored));
    return result;
}
