#include "shim/swap/notice.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/client/neighbours.h"
#include "shim/space/host_memory.h"
#include "shim/space/swap/backup.h"
#include "shim/swap/candidates.h"
#include "shim/swap/idleness.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct notice notice;
static struct notice_seat seat;

static struct failure last_obstacle;
static int64_t obstacle_until;

static void publish(void) {
    static bool warned;
    const struct idleness idleness = idleness_read();
    notice.owner = neighbours_own_name();
    notice.pid = getpid();
    notice.used_at = idleness.used_at;
    notice.ready_at = idleness.ready_at;
    notice.working = idleness.working;
    notice.model = model_own()->key;
    memcpy(notice.label, model_own()->label, sizeof notice.label);
    struct failure failure;
    /* A deleted directory has a line of its own, and is back within a heartbeat. */
    if (notice_publish(&seat, &notice, &failure) || seat.lock.mapping || warned)
        return;
    log_warn("this process cannot be swapped out: %s", failure.text);
    warned = true;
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
        if (next->extent->state == EXTENT_SHARED)
            gpu.weight_bytes += howmany(bytes, next->users);
        else
            gpu.private_bytes += bytes;
    }
    return gpu;
}

void notice_update(void) {
    struct notice_gpu gpus[LEDGER_GPUS];
    struct failure obstacle = {""};
    uint32_t gpu_count = 0;
    for (const struct device *next = devices; next && gpu_count < LEDGER_GPUS; next = next->next)
        gpus[gpu_count++] = count(next, &obstacle);
    MUTEX_SCOPE(&mutex);
    for (notice.gpu_count = 0; notice.gpu_count < gpu_count; notice.gpu_count++)
        notice.gpus[notice.gpu_count] = gpus[notice.gpu_count];
    snprintf(notice.obstacle, sizeof notice.obstacle, "%.255s", obstacle.text);
    publish();
}

void notice_renew(void) {
    MUTEX_SCOPE(&mutex);
    publish();
}

void notice_note_done(uint64_t order, uint64_t given_bytes, uint64_t still_used_bytes) {
    MUTEX_SCOPE(&mutex);
    notice.order_done = order;
    notice.given_bytes = given_bytes;
    notice.still_used_bytes = still_used_bytes;
}

void notice_note_obstacle(const struct failure *failure) {
    last_obstacle = *failure;
    obstacle_until = clock_now() + SWAP_RETRY_INTERVAL;
}

static struct notice_seat current_seat(void) {
    MUTEX_SCOPE(&mutex);
    return seat;
}

bool notice_take_order(struct order *order, int64_t patience) {
    const struct notice_seat current = current_seat();
    const bool found = notice_await_order(&current, patience, order);
    MUTEX_SCOPE(&mutex);
    return found && order->id != notice.order_done;
}
