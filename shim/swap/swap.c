#include "shim/swap/swap.h"

#include <stdlib.h>

#include "shim/base/text.h"
#include "shim/base/thread.h"
#include "shim/client/swap_requests.h"
#include "shim/space/host_memory.h"
#include "shim/space/swap/backup.h"
#include "shim/swap/idleness.h"
#include "shim/swap/notice.h"
#include "shim/swap/sleep.h"
#include "shim/swap/wake.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

static pthread_mutex_t moving = PTHREAD_MUTEX_INITIALIZER;
/* It runs from host memory. Until that ends, no wake waits for busy neighbours again. */
static bool stranded;

static void wake_all(struct gpu_id gpu, enum urgency urgency) {
    const int64_t deadline = clock_now() + (urgency == WAKE_IF_ROOM ? 0 : CALL_PATIENCE);
    for (struct device *device = devices; device; device = device->next)
        if (device->swapped_bytes && gpu_id_selects(gpu, device->id))
            wake_on(device, urgency, deadline);
    if (device_first_swapped())
        return;
    gate_flags &= ~GATE_ASLEEP;
    if (stranded)
        log_info("nothing is left in host memory");
    stranded = false;
}

static void wake_for_work(void) {
    CALL_SCOPE;
    MUTEX_SCOPE(&moving);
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
    if (may_wait && gate_flags & GATE_ASLEEP)
        wake_for_work();
}

static void carry_out(const struct order *order) {
    struct given sum = {0};
    if (order->kind == ORDER_SLEEP)
        idleness_waive();
    if (order->kind == ORDER_WAKE)
        wake_all(order->gpu, WAKE_PATIENTLY);
    for (struct device *device = devices; device; device = device->next)
        if ((order->kind == ORDER_SLEEP || order->kind == ORDER_MAKE_ROOM) &&
            gpu_id_selects(order->gpu, device->id)) {
            const struct given given =
                sleep_on(device, order->kind == ORDER_SLEEP ? UINT64_MAX : order->bytes);
            sum.bytes += given.bytes;
            sum.still_used_bytes += given.still_used_bytes;
        }
    /* Only with the new figures, which the one who asked goes on from. */
    notice_update();
    notice_note_done(order->id, sum.bytes, sum.still_used_bytes);
    notice_renew();
}

/* A process that runs from host memory seeks room for as long as it has work. */
static void tend_stranded(void) {
    if (!device_first_swapped())
        gate_flags &= ~GATE_ASLEEP;
    else if (!(gate_flags & GATE_ASLEEP) && !idleness_allows_swap())
        wake_all((struct gpu_id){0}, WAKE_IF_ROOM);
    else
        gate_flags |= GATE_ASLEEP;
}

static void tick(const struct order *order) {
    DRIVER_LOCK_SCOPE;
    if (process.exiting)
        return;
    if (order) {
        carry_out(order);
        return;
    }
    idleness_tick();
    tend_stranded();
    backups_trim(host_memory_is_over_cap());
    notice_update();
}

static void *run(void *unused) {
    for (int64_t next_tick = 0; !process.exiting;) {
        struct order order;
        const bool ordered = notice_take_order(&order, MAX(next_tick - clock_now(), 0));
        /* A thread of the program is waking the process, and so has work for it. */
        if (pthread_mutex_trylock(&moving) != 0) {
            if (ordered && order.kind == ORDER_MAKE_ROOM)
                notice_note_done(order.id, 0, 0);
            notice_renew();
            next_tick = clock_now() + SWAP_TICK;
            continue;
        }
        if (ordered)
            tick(&order);
        if (clock_now() >= next_tick) {
            tick(NULL);
            next_tick = clock_now() + SWAP_TICK;
        }
        pthread_mutex_unlock(&moving);
        request_flush_backups();
    }
    return unused;
}

/* The driver's own exit handlers run after this one, and must not meet a move. */
static void stop_at_exit(void) {
    process.exiting = true;
    for (const int64_t deadline = clock_now() + EXIT_PATIENCE_SECONDS * SECOND;
         memory_active && clock_now() < deadline; clock_sleep(1))
        if (pthread_mutex_trylock(&moving) == 0) {
            pthread_mutex_unlock(&moving);
            return;
        }
}

bool swap_start(void) {
    static bool started;
    if (!settings.swaps || settings.mode == MODE_TRACE || started)
        return true;
    gate_watcher = note_submission;
    started = atexit(stop_at_exit) == 0 && thread_start("weightpool-swap", run, NULL);
    return started;
}
