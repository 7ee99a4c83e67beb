#include "shim/swap/notice.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/client/neighbours.h"
#include "shim/client/row.h"
#include "shim/space/host_memory.h"
#include "shim/space/swap/backup.h"
#include "shim/swap/candidates.h"
#include "shim/swap/idleness.h"

static struct failure last_obstacle;
static int64_t obstacle_until;

static void stamp(struct notice *notice) {
    const struct idleness idleness = idleness_read();
    notice->written_at = clock_now();
    notice->used_at = idleness.used_at;
    notice->ready_at = idleness.ready_at;
    notice->working = idleness.working;
}

/* Offers what host memory can take, and sets `obstacle` if that is not all. */
static struct notice_gpu count(const struct device *device, struct failure *obstacle) {
    struct notice_gpu gpu = {.id = device->id, .swapped_bytes = device->swapped_bytes};
    CANDIDATES_SCOPE(candidates, device,
                     MAX(idleness_read().ready_at, clock_now()) + SWAPPABLE_SOON);
    const struct candidate *const end = candidates.items + candidates.count;
    uint64_t wanted = 0;
    for (const struct candidate *next = candidates.items; next < end; next++) {
        gpu.resident_bytes += extent_bytes(next->extent);
        wanted += next->users && !next->extent->backup ? extent_bytes(next->extent) : 0;
    }
    if (clock_now() < obstacle_until) {
        *obstacle = last_obstacle;
        return gpu;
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
        if (extent_is_in_pool(next->allocation, next->extent))
            gpu.weight_bytes += howmany(bytes, next->users);
        else
            gpu.private_bytes += bytes;
    }
    return gpu;
}

void notice_update(void) {
    struct notice notice = {0};
    struct failure obstacle = {""};
    for (const struct device *next = devices; next && notice.gpu_count < LEDGER_GPUS;
         next = next->next)
        notice.gpus[notice.gpu_count++] = count(next, &obstacle);
    snprintf(notice.obstacle, sizeof notice.obstacle, "%.255s", obstacle.text);
    stamp(&notice);
    ROW_SCOPE(row);
    row->notice = notice;
}

void notice_renew(void) {
    ROW_SCOPE(row);
    stamp(&row->notice);
}

void notice_note_obstacle(const struct failure *failure) {
    last_obstacle = *failure;
    obstacle_until = clock_now() + SWAP_RETRY_INTERVAL;
}
