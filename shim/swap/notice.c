#include "shim/swap/notice.h"

#include <stdio.h>

#include "shim/client/neighbours.h"
#include "shim/client/row.h"
#include "shim/client/server.h"
#include "shim/space/host_memory.h"
#include "shim/swap/candidates.h"
#include "shim/swap/idleness.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"

static struct failure last_obstacle;
static int64_t obstacle_until;
static _Atomic int64_t stuck_until;

void notice_note_pause(bool has_paused) {
    static int64_t first_failure, last_failure;
    const int64_t now = clock_now();
    if (has_paused || now - last_failure > NOTICE_LIFE)
        first_failure = now;
    last_failure = has_paused ? 0 : now;
    stuck_until = now - first_failure >= CALL_PATIENCE ? now + SWAP_RETRY_INTERVAL : 0;
}

bool notice_is_stuck(void) {
    const int64_t now = clock_now();
    return now - fence_running_since() >= CALL_PATIENCE ||
           (now < stuck_until && idleness_read().working);
}

void notice_stamp(struct notice *notice) {
    struct standing *standing = &notice->standing;
    notice->written_at = clock_now();
    if (!settings.swaps)
        return;
    const struct idleness idleness = idleness_read();
    standing->swaps = true;
    standing->server = server_name();
    standing->working = idleness.working;
    standing->asleep = (gate_flags & GATE_ASLEEP) != 0;
    standing->stuck = notice_is_stuck();
    standing->used_at = idleness.used_at;
    standing->ready_at = idleness.ready_at;
    /* Its first turn begins with its first memory. */
    if (!standing->turn_began && notice_on(notice, (struct gpu_id){0}).private_bytes) {
        standing->turn_began = notice->written_at;
        standing->turn_length = settings.swap_after;
        standing->queued_at = standing->queued_at ? standing->queued_at : notice->written_at;
    }
}

/* Offers what host memory can take, and sets `obstacle` if that is not all. */
static struct stake count(const struct device *device, struct failure *obstacle) {
    struct stake stake = {.swapped_bytes = device->swapped_bytes};
    CANDIDATES_SCOPE(candidates, device, ANY_TIME);
    const struct candidate *const end = candidates.items + candidates.count;
    uint64_t wanted = 0;
    for (const struct candidate *next = candidates.items; next < end; next++) {
        stake.resident_bytes += extent_bytes(next->extent);
        wanted += next->users && !next->extent->backup ? extent_bytes(next->extent) : 0;
    }
    if (clock_now() < obstacle_until) {
        *obstacle = last_obstacle;
        return stake;
    }
    uint64_t room =
        wanted && host_memory_works(device, obstacle) ? host_memory_headroom(wanted, obstacle) : 0;
    for (const struct candidate *next = candidates.items; next < end; next++) {
        const uint64_t bytes = extent_bytes(next->extent), cost = next->extent->backup ? 0 : bytes;
        if (cost > room)
            break;
        if (!next->users)
            continue;
        room -= cost;
        const uint64_t share = howmany(bytes, next->users);
        *(extent_is_in_pool(next->allocation, next->extent) ? &stake.weight_bytes
                                                            : &stake.private_bytes) += share;
        stake.common_bytes += next->users > 1 ? share : 0;
    }
    return stake;
}

/* Returns whether its part of weights that others use too has changed. */
static bool write_stakes(struct stake *stakes, size_t gpu_count, const struct failure *obstacle) {
    ROW_SCOPE(row);
    const uint64_t common = notice_on(&row->notice, (struct gpu_id){0}).common_bytes;
    const struct device *device = devices;
    for (size_t i = 0; i < gpu_count; i++, device = device->next) {
        struct stake *stake = notice_stake(&row->notice, device->id);
        if (stake) {
            stakes[i].wanted_bytes = stake->wanted_bytes;
            *stake = stakes[i];
        }
    }
    snprintf(row->notice.obstacle, sizeof row->notice.obstacle, "%.255s", obstacle->text);
    notice_stamp(&row->notice);
    return common != notice_on(&row->notice, (struct gpu_id){0}).common_bytes;
}

void notice_update(void) {
    struct stake stakes[LEDGER_GPUS];
    struct failure obstacle = {""};
    size_t gpu_count = 0;
    if (!settings.swaps)
        return;
    for (const struct device *next = devices; next && gpu_count < LEDGER_GPUS; next = next->next)
        stakes[gpu_count++] = count(next, &obstacle);
    if (write_stakes(stakes, gpu_count, &obstacle))
        neighbours_ring_all();
}

void notice_note_obstacle(const struct failure *failure) {
    last_obstacle = *failure;
    obstacle_until = clock_now() + SWAP_RETRY_INTERVAL;
}
