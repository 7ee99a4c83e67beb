#include "shim/swap/swap.h"

#include <stdlib.h>

#include "shim/arbiter/gpu_id.h"
#include "shim/base/text.h"
#include "shim/base/thread.h"
#include "shim/client/neighbours.h"
#include "shim/client/requests.h"
#include "shim/space/host_memory.h"
#include "shim/space/swap/backup.h"
#include "shim/swap/idleness.h"
#include "shim/swap/notice.h"
#include "shim/swap/sleep.h"
#include "shim/swap/wake.h"
#include "shim/sync/gate.h"
#include "shim/sync/job.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

/* It runs from host memory. Until that ends, no wake waits for busy neighbours again. */
static bool stranded;
/* The worker has stopped watching for the end of its work. */
static _Atomic bool rests;

static void wake_all(struct gpu_id gpu, enum urgency urgency) {
    const int64_t deadline = clock_now() + (urgency == WAKE_IF_ROOM ? 0 : CALL_PATIENCE);
    for (struct device *device = devices; device; device = device->next)
        if (wake_is_due(device) && gpu_id_selects(gpu, device->id))
            wake_on(device, urgency, deadline);
    if (device_first_swapped())
        return;
    gate_flags &= ~GATE_ASLEEP;
    stranded = false;
}

static void wake_for_work(void) {
    CALL_SCOPE;
    JOB_SCOPE;
    if (!(gate_flags & GATE_ASLEEP))
        return;
    DRIVER_LOCK_SCOPE;
    wake_all((struct gpu_id){0}, stranded ? WAKE_AT_ONCE : WAKE_PATIENTLY);
    gate_flags &= ~GATE_ASLEEP;
    const struct device *device = device_first_swapped();
    if (device && !stranded && !process.exiting)
        log_warn("%s could not come back to GPU %d, so this process runs from host memory, which "
                 "is slow; it moves back when there is room",
                 text_gib(device->swapped_bytes).text, device->ordinal);
    stranded = device;
}

static void note_submission(bool may_wait) {
    idleness_note_work();
    if (rests)
        job_call_worker();
    if (may_wait && gate_flags & GATE_ASLEEP)
        wake_for_work();
}

struct answer swap_carry_out(const struct order *order) {
    struct answer sum = {.order = order->id};
    if (!settings.swaps)
        return sum;
    if (order->kind == ORDER_SLEEP)
        idleness_waive();
    if (order->kind == ORDER_WAKE)
        wake_all(order->gpu, WAKE_PATIENTLY);
    for (struct device *device = devices; device; device = device->next)
        if ((order->kind == ORDER_SLEEP || order->kind == ORDER_MAKE_ROOM) &&
            gpu_id_selects(order->gpu, device->id)) {
            const struct given given =
                sleep_on(device, order->kind == ORDER_SLEEP ? UINT64_MAX : order->bytes);
            sum.given_bytes += given.bytes;
            sum.still_used_bytes += given.still_used_bytes;
        }
    /* The one who asked goes on from the new figures. */
    notice_update();
    return sum;
}

/* A process that runs from host memory seeks room, unless it has been idle for long enough. */
static void seek_room(void) {
    if (!device_first_swapped())
        gate_flags &= ~GATE_ASLEEP;
    else if (idleness_allows_swap())
        gate_flags |= GATE_ASLEEP;
    if (!(gate_flags & GATE_ASLEEP))
        wake_all((struct gpu_id){0}, WAKE_IF_ROOM);
}

int64_t swap_tend(void) {
    if (settings.swaps)
        idleness_tick();
    seek_room();
    if (!settings.swaps)
        return FOREVER;
    backups_trim(host_memory_is_over_cap());
    notice_update();
    const bool rested = rests;
    /* First, so that a submission from now on either calls the worker or is seen here. */
    rests = true;
    rests = !idleness_read().working;
    if (rests != rested)
        neighbours_ring();
    return rests ? FOREVER : clock_now() + WORKER_TICK;
}

void swap_start(void) {
    if (settings.swaps)
        gate_watcher = note_submission;
}
