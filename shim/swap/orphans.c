#include "shim/swap/orphans.h"

#include "shim/arbiter/gpu_id.h"
#include "shim/space/host_memory.h"
#include "shim/space/swap/swapped.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/process.h"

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

static struct orphans find(const struct device *device) {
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
                        host_memory_headroom(CELL_SIZE, &(struct failure){""}) < CELL_SIZE))
        found.kept_bytes = found.bytes;
    return found;
}

void orphans_describe(const struct device *device, struct ledger_gpu *row) {
    const struct orphans orphans = find(device);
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

int64_t orphans_tend(void) {
    int64_t due_at = FOREVER;
    for (struct device *device = devices; device; device = device->next) {
        struct orphans orphans = find(device);
        if (!orphans.bytes || !has_no_other_way(device, orphans))
            continue;
        due_at = clock_now() + WORKER_TICK;
        if ((device->swapped_bytes && !(gate_flags & GATE_ASLEEP)) || drain_backs_off() ||
            !drain_await_lull(due_at))
            continue;
        /* That has let go of the lock. */
        orphans = find(device);
        if (orphans.bytes && !orphans.kept_bytes)
            move_to_host(device, orphans);
    }
    return due_at;
}
