#include "shim/swap/swap.h"

#include "shim/base/thread.h"
#include "shim/client/bid.h"
#include "shim/client/requests.h"
#include "shim/space/host_memory.h"
#include "shim/space/swap/backup.h"
#include "shim/swap/idleness.h"
#include "shim/swap/notice.h"
#include "shim/swap/orphans.h"
#include "shim/swap/sleep.h"
#include "shim/swap/wake.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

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

void swap_describe(struct ledger_row *row) {
    notice_stamp(&row->notice);
}

void swap_start(void) {
    if (settings.swaps)
        gate_watcher = note_submission;
}
