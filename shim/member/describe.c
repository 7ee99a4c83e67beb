#include "shim/member/describe.h"

#include <stdio.h>

#include "shim/base/log.h"
#include "shim/client/client.h"
#include "shim/client/neighbours.h"
#include "shim/client/server.h"
#include "shim/space/pressure.h"
#include "shim/space/swap/swapped.h"
#include "shim/space/usage.h"
#include "shim/swap/notice.h"
#include "shim/swap/swap.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

static enum process_state state_of(const struct usage *total, bool in_trouble) {
    if (gate_flags & GATE_ASLEEP && device_first_swapped())
        return PROCESS_SWAPPED;
    if (failover_parked)
        return PROCESS_STANDBY;
    if (election_waiting)
        return PROCESS_WAITING;
    if (total->shared_bytes && !process.loading)
        return PROCESS_READY;
    if (in_trouble && !total->shared_bytes)
        return PROCESS_PRIVATE;
    if (process.loading && process.needs_keeper)
        return PROCESS_LOADING;
    return process.activity.last_change || process.activity.driver_grew_at || outside_uploaded_at()
               ? PROCESS_PRIVATE
               : PROCESS_STARTING;
}

/* Swapped memory is no trouble until the process runs from it. */
static uint64_t slow_bytes(const struct device *device) {
    return device->host_bytes + (gate_flags & GATE_ASLEEP ? 0 : device->swapped_bytes);
}

static void describe_gpu(struct device *device, struct ledger_row *whole) {
    struct ledger_gpu *row = &whole->gpus[whole->gpu_count++];
    const struct holdings holdings = usage_holdings(device);
    const struct usage *usage = usage_of(device);
    *row = (struct ledger_gpu){
        .id = device->id,
        .shared_bytes = usage->shared_bytes,
        .private_bytes = usage->private_bytes,
        .deferred_bytes = usage->deferred_bytes,
        .swapped_bytes = gate_flags & GATE_ASLEEP ? device->swapped_bytes : 0,
        .host_bytes = slow_bytes(device),
        .mappings = (uint32_t)usage->mappings,
        .uploaded_bytes = device->uploaded_bytes + outside_of(device->ordinal)->uploaded_bytes,
        .loaded_bytes = holdings.sent,
        .copied_bytes = holdings.copied,
        .own_bytes = usage_own_bytes(device),
        .skipped_bytes = device->skipped_bytes};
    memcpy(row->unshared, holdings.unshared, sizeof holdings.unshared);
    whole->pinned.own_bytes += device->host_bytes;
    orphans_describe(device, row);
    row->knows_bounds = usage_knows_bounds(device);
    whole->has_tensors |= holdings.has_tensors;
    whole->finds_weights = holdings.finds_weights;
}

static void describe_host_memory(struct ledger_row *row) {
    static int64_t seen_at; /* running from host memory, the last time */
    const struct device *device = devices;
    while (device && !slow_bytes(device))
        device = device->next;
    row->swaps.host_time += seen_at ? clock_now() - seen_at : 0;
    seen_at = device ? clock_now() : 0;
    if (device && !row->trouble[0])
        snprintf(row->trouble, sizeof row->trouble,
                 "%s is in host memory, which is slow, because GPU %d is full",
                 text_gib(slow_bytes(device)).text, device->ordinal);
}

/* Needs the lock. */
static void describe(struct ledger_row *row) {
    row->gpu_count = row->has_tensors = 0;
    row->pinned = (struct pinned){0};
    row->keeper = client_keeper();

    /* Waiters must not take a writer that is inside one long call for a stalled one. */
    process.progress += (process.uploads_in_flight > 0 && !election_waiting) ||
                        (process.loading && gate_holds_slow_call());
    row->progress = process.progress;
    row->load_began = process.activity.load_began;
    row->settles = process.settles;
    row->detaches = process.detaches;
    row->trials = process.trials;
    for (struct device *device = devices; device && row->gpu_count < LEDGER_GPUS;
         device = device->next)
        describe_gpu(device, row);
    if (host_memory_has_backups())
        backups_count(&row->pinned);
    const struct usage total = usage_total();
    snprintf(row->trouble, sizeof row->trouble, "%s", trouble_current().text);
    row->state = state_of(&total, row->trouble[0]);

    describe_host_memory(row);
}

void describe_process(int64_t patience) {
    /* The driver may compile a kernel under the lock. */
    const bool is_locked = memory_lock_within(patience);
    ROW_SCOPE(row);
    if (is_locked) {
        describe(row);
        memory_unlock();
    } else {
        row->progress = ++process.progress;
    }
    notice_stamp(&row->notice);
    /* Even beside old figures, since waiters know their writer by its locks. */
    struct device *device = devices;
    for (uint32_t i = 0; device && i < row->gpu_count; i++, device = device->next)
        election_describe(&device->election, &row->gpus[i]);
    failover_renew();
}
