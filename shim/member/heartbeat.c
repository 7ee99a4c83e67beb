#include "shim/member/heartbeat.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/client/requests.h"
#include "shim/client/row.h"
#include "shim/guard/slot.h"
#include "shim/member/describe.h"
#include "shim/member/worker.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool joined;
static _Atomic uint64_t known_keeper;

static void reconnect(void) {
    static int64_t next_try, interval = SHORTEST_RECONNECT;
    struct failure failure;
    if (clock_now() < next_try)
        return;
    if (client_connect(true, &failure)) {
        trouble_note_keeper(NULL);
        interval = SHORTEST_RECONNECT;
    } else {
        trouble_note_keeper(&failure);
        interval = MIN(interval + interval / 4, LONGEST_RECONNECT);
    }
    next_try = clock_now() + interval;
}

/* A keeper that has gone shows at once. Only one that hangs takes a request to notice. */
static bool keeper_answers(void) {
    static int64_t next_ping;
    struct ping_reply reply = {0};
    if (clock_now() < next_ping && !client_has_hung_up())
        return true;
    next_ping = clock_now() + QUIET_TIME;
    if (!request_ping(process.absent_pages > 0, &reply))
        return false;
    slots_refresh(reply.writers_noted);
    if (reply.is_wanted)
        worker_note_ring();
    return true;
}

static void keep_keeper(void) {
    static bool loss_reported;
    const bool needed = process.needs_keeper;
    const bool answered = keeper_answers();
    if (!needed)
        return;
    const uint64_t keeper = client_keeper(), known = known_keeper;
    if (known && !loss_reported && (!answered || keeper != known)) {
        struct failure loss = client_last_loss();
        /* Deleting the directory also ends its keeper, and the deletion has had its line already.
         */
        log_line(row_was_just_reseated() ? LOG_DEBUG : LOG_WARN,
                 "%s; shared memory stays valid, and is committed again when a keeper is back",
                 loss.text[0] ? loss.text : "the keeper was replaced");
        loss_reported = true;
    }
    if (!answered) {
        reconnect();
        return;
    }
    if (loss_reported || keeper != known) {
        trouble_note_keeper(NULL);
        worker_note_new_keeper();
    }
    known_keeper = keeper;
    loss_reported = false;
    request_flush_releases();
}

static void look_for_order(void) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct order order;
    if (ledger_read_order(&ledger, row_seat(), client_name(), &order))
        worker_give_order(&order);
}

static void listen_until(int64_t until) {
    for (int64_t now = clock_now(); now < until; now = clock_now()) {
        look_for_order();
        if (!ledger_await_bell(settings.directory, row_seat(), until - now))
            return;
        worker_note_ring();
    }
}

static void *beat(void *unused) {
    for (; !process.exiting; listen_until(clock_now() + HEARTBEAT_INTERVAL)) {
        describe_process(HEARTBEAT_INTERVAL);
        keep_keeper();
    }
    return unused;
}

static bool start_threads(struct failure *failure) {
    static bool has_worker;
    has_worker = has_worker || worker_start();
    return (has_worker && thread_start("weightpool-beat", beat, NULL)) ||
           fail(failure, "cannot start a thread");
}

bool heartbeat_join(bool create, struct failure *failure) {
    if (joined)
        return true;
    MUTEX_SCOPE(&joining);
    struct directory directory;
    if (!joined && directory_open(&directory, settings.directory, create, failure)) {
        if (row_join(&directory, failure)) {
            describe_process(FOREVER);
            joined = start_threads(failure);
        }
        if (!joined)
            row_leave();
        directory_close(&directory);
    }
    return joined;
}

bool heartbeat_need_keeper(struct failure *failure) {
    /* After the first try it is the thread's job, or a keeper that hangs would hold up every call.
     */
    if (process.needs_keeper) {
        *failure = trouble_with_keeper();
        if (!failure->text[0])
            *failure = client_last_loss();
        return client_is_connected();
    }
    bool connected = client_connect(true, failure);
    if (connected)
        known_keeper = client_keeper();
    process.needs_keeper = true;
    return connected;
}
