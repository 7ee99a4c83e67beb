#include "shim/swap/swap.h"

#include "shim/arbiter/protocol.h"
#include "shim/client/bid.h"
#include "shim/client/requests.h"
#include "shim/space/pressure.h"
#include "shim/space/swap/swapped.h"
#include "shim/swap/notice.h"
#include "shim/swap/sleep.h"
#include "shim/swap/wake.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

/* Orphans, the shared extents of a keeper that has died, have to get to the next keeper.
 *
 * A settle does that where it can: an extent's maker commits it again, and any other user a copy.
 * Without a maker or room, all users move the same orphan to host memory. That frees it, the first
 * to come back commits it, and the others attach it. */
struct orphans {
    uint64_t bytes, kept_bytes;
    /* The one with the lowest digest. Users may have different sets, but the lowest of all is the
     * next for each that has it. */
    struct allocation *allocation;
    struct extent *extent;
};

static uint64_t key_of(const struct allocation *allocation, const struct extent *extent) {
    return allocation->pages[extent->first].digest.low;
}

static struct orphans find_orphans(const struct device *device) {
    struct orphans found = {0};
    for (struct allocation *next = arena.allocations; next && process.has_sealed; next = next->next)
        EACH_EXTENT (extent, next) {
            if (next->device != device || next->life != ALLOCATION_LIVE ||
                !extent_is_orphan(extent))
                continue;
            found.bytes += extent_bytes(extent);
            if (!extent->imported || !extent_may_swap(next, extent))
                found.kept_bytes += extent_bytes(extent);
            if (found.extent && key_of(found.allocation, found.extent) <= key_of(next, extent))
                continue;
            found.allocation = next;
            found.extent = extent;
        }
    if (found.bytes && (settings.mode == MODE_READ ||
                        host_memory_headroom(CELL_SIZE, FAILURE_IGNORED) < CELL_SIZE))
        found.kept_bytes = found.bytes;
    return found;
}

void orphans_describe(const struct device *device, struct ledger_gpu *row) {
    const struct orphans orphans = find_orphans(device);
    row->orphan_bytes = orphans.bytes;
    row->kept_orphan_bytes = orphans.kept_bytes;
}

/* One user that stays would leave the others in host memory for nothing. */
static bool all_will_follow(struct gpu_id gpu) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row)
        for (const struct ledger_gpu *on = row.gpus; on < row.gpus + row.gpu_count; on++)
            if (gpu_id_equal(on->id, gpu) && on->shared_bytes &&
                (row.keeper != client_keeper() || on->kept_orphan_bytes ||
                 (on->orphan_bytes && !notice_is_fresh(&row.notice))))
                return false;
    return true;
}

static bool has_no_other_way(const struct device *device, struct orphans orphans) {
    return !orphans.kept_bytes && client_is_connected() &&
           orphans.allocation->pages[orphans.extent->first].reason == REASON_NO_ROOM &&
           !device_has_room(device, extent_bytes(orphans.extent)) && all_will_follow(device->id);
}

/* wake.h brings it back. */
static void move_to_host(struct device *device, struct orphans orphans) {
    DEVICE_SCOPE(device);
    struct swap swap = swap_on(device);
    struct failure failure;
    if (!swap_add_out(&swap, orphans.allocation, orphans.extent, &failure))
        log_debug("cannot move an orphan to host memory: %s", failure.text);
    swap_run(&swap);
    if (swap.moved_bytes && FIRST_TIME())
        log_info("GPU %d is full, so the weights go to the new keeper by way of host memory",
                 device->ordinal);
}

/* Returns when it is next due. */
static int64_t orphans_tend(void) {
    int64_t due_at = FOREVER;
    for (struct device *device = devices; device; device = device->next) {
        struct orphans orphans = find_orphans(device);
        if (!orphans.bytes || !has_no_other_way(device, orphans))
            continue;
        due_at = clock_now() + WORKER_TICK;
        if ((device->swapped_bytes && !(gate_flags & GATE_ASLEEP)) || drain_backs_off() ||
            !drain_await_lull(due_at))
            continue;
        /* That has let go of the lock. */
        orphans = find_orphans(device);
        if (orphans.bytes && !orphans.kept_bytes)
            move_to_host(device, orphans);
    }
    return due_at;
}

/* The worker has stopped watching for the end of its work. */
static _Atomic bool rests;

static int64_t try_to_wake(void) {
    JOB_SCOPE;
    DRIVER_LOCK_SCOPE;
    return gate_flags & GATE_ASLEEP ? wake_for_work() : FOREVER;
}

/* One thread at a time, which leaves the worker gaps for orders. */
static void await_wake(void) {
    static pthread_mutex_t waking = PTHREAD_MUTEX_INITIALIZER;
    CALL_SCOPE;
    MUTEX_SCOPE(&waking);
    for (int64_t due_at = 0; (due_at = try_to_wake()) != FOREVER;)
        clock_sleep(MAX(due_at - clock_now(), 1));
    job_call_worker();
}

static void note_submission(bool may_wait) {
    idleness_note_work();
    if (rests)
        job_call_worker();
    if (may_wait && gate_flags & GATE_ASLEEP)
        await_wake();
}

struct answer swap_carry_out(const struct order *order) {
    struct answer answer = {.order = order->id};
    if (!settings.swaps)
        return answer;
    if (order->kind == ORDER_DROP_SPARES) {
        backups_drop_spares(order->gpu);
        request_flush_releases();
    } else if (order->kind == ORDER_WAKE) {
        wake_by_order(order->gpu);
        wake_tend();
    } else {
        answer = sleep_obey(order);
    }
    /* The one who asked goes on from the new figures. */
    notice_update();
    return answer;
}

/* A wait for a turn is no pause in a load: neither its end, nor a stall. */
static void prolong_load(void) {
    if (!process.loading || !bid_any_open())
        return;
    activity_change(&process.activity, clock_now());
    process.progress++;
}

int64_t swap_tend(void) {
    prolong_load();
    if (settings.swaps)
        idleness_tick();
    if (settings.swaps && device_first_swapped())
        sleep_if_idle();
    const int64_t wake_due_at = wake_tend(), orphans_due_at = orphans_tend();
    if (host_memory_has_backups())
        backups_trim(!settings.swaps || host_memory_is_over_cap());
    if (!settings.swaps)
        return MIN(wake_due_at, orphans_due_at);
    notice_update();
    /* First, so that a submission from now on either calls the worker or is seen here. */
    rests = true;
    rests = !idleness_read().working;
    return MIN(MIN(wake_due_at, orphans_due_at), rests ? FOREVER : clock_now() + WORKER_TICK);
}

void swap_start(void) {
    if (settings.swaps)
        gate_watcher = note_submission;
}
