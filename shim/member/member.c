#include "shim/member/member.h"

#include <unistd.h>

#include "shim/base/log.h"
#include "shim/client/client.h"
#include "shim/client/neighbours.h"
#include "shim/client/requests.h"
#include "shim/find/find.h"
#include "shim/guard/kernel.h"
#include "shim/guard/observe.h"
#include "shim/member/describe.h"
#include "shim/rules/page.h"
#include "shim/settle/settle.h"
#include "shim/settle/summary.h"
#include "shim/space/contents.h"
#include "shim/space/offers.h"
#include "shim/space/release.h"
#include "shim/space/usage.h"
#include "shim/swap/swap.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

/* From the heartbeat to the worker. A new keeper has none of our extents or trusted slots. */
static _Atomic bool new_keeper, may_be_wanted;

/* Each order is carried out once, however often it is read. */
static struct {
    pthread_mutex_t mutex;
    struct order order;
    uint64_t taken; /* the id of the last one that the worker has begun */
} inbox = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* What the allocations need of the worker. */
struct survey {
    struct load_status load;
    int64_t retry_at;
    bool unsettled, retired, wanted;
};

static uint64_t blank_bytes(const struct allocation *allocation) {
    uint32_t pages = 0;
    for (uint32_t index = 0; index < allocation->page_count; index++)
        pages += allocation->pages[index].state == PAGE_BLANK;
    return pages_bytes(pages);
}

static struct survey take_survey(int64_t now) {
    struct survey survey = {.load.launched = process.launched, .retry_at = FOREVER};
    uint64_t blank = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next) {
        survey.retired |= next->life == ALLOCATION_RETIRED;
        if (next->life != ALLOCATION_LIVE)
            continue;
        const struct settle_facts facts = settle_facts_of(next);
        survey.load.needs_settle |= settle_is_due(facts, now);
        survey.wanted |= settle_has_work(facts, SETTLE_WANTED, now);
        survey.unsettled |= settle_is_due(facts, FOREVER);
        if (settle_has_work(facts, SETTLE_RETRY, FOREVER) && client_is_connected())
            survey.retry_at = MIN(survey.retry_at, facts.status.retry_at);
        if (process.activity.wants_finish && !survey.load.launched &&
            now - process.activity.last_change >= QUIET_TIME) {
            const uint64_t bytes = blank_bytes(next);
            survey.load.half_loaded |= next->uploaded_bytes && bytes >= SMALLEST_BURST;
            blank += bytes;
        }
    }
    survey.load.unwritten = blank >= SMALLEST_BURST;
    return survey;
}

static void start_over(void) {
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        allocation_note_settle(next, SETTLE_MEETS_NEW_KEEPER);
        allocation_note_offers_due(next);
    }
    process.activity.wants_finish = true;
    slots_publish();
}

/* Trouble stands while any memory is private because of it. */
static void clear_past_trouble(void) {
    const struct usage total = usage_total();
    bool stands = !process.sharing || !total.shared_bytes || total.unshared[REASON_PENDING] ||
                  total.unshared[REASON_DRIVER_ERROR];
    for (const struct device *device = devices; device; device = device->next)
        stands |= device->driver_bytes[REASON_TROUBLE] > 0;
    if (!stands)
        trouble_note(NULL);
}

/* Returns when a settle may be due, and sets its kind if that is now. */
static int64_t plan_settle(enum settle_kind *kind, int64_t now) {
    DRIVER_LOCK_SCOPE;
    if (atomic_exchange(&new_keeper, false))
        start_over();
    if (atomic_exchange(&may_be_wanted, false))
        offers_learn_wanted();
    int64_t soon = FOREVER;
    for (struct allocation *next = arena.allocations; next; next = next->next)
        if (next->life == ALLOCATION_LIVE) {
            const int64_t due_at = allocation_claim_reloaded(next, now);
            soon = MIN(soon, due_at);
        }
    const struct survey survey = take_survey(now);
    const enum due due = schedule_due(&process.activity, survey.load, now);
    const bool is_quiet = !process.activity.wants_finish;
    *kind = due == DUE_FINISH ? SETTLE_FINISH : due == DUE_SETTLE ? SETTLE_QUIET : SETTLE_RETRY;
    if (survey.retired && release_reap())
        soon = now + WORKER_TICK;
    if (survey.wanted && due != DUE_FINISH) {
        *kind = SETTLE_WANTED;
        return now;
    }
    if (due != DUE_NOTHING || (is_quiet && now >= survey.retry_at))
        /* A first launch that compiles its kernel is part of the load. */
        return process.uploads_in_flight || (process.loading && gate_holds_slow_call())
                   ? now + WORKER_TICK
                   : now;
    if (is_quiet)
        clear_past_trouble();
    if (is_quiet && now - MAX(process.activity.last_change, process.activity.driver_grew_at) >=
                        SILENCE_BEFORE_VERDICT)
        summary_of_nothing_shared();
    return MIN(MIN(soon, is_quiet ? survey.retry_at : FOREVER),
               schedule_next(&process.activity, survey.unsettled, now));
}

static void give_up(CUresult result) {
    struct failure failure;
    driver_fail(&failure, "examine the weights", result);
    if (trouble_explain_fault(result) == CUDA_ERROR_ILLEGAL_ADDRESS)
        trouble_note(&failure);
    else
        trouble_report(&failure);
    LOCK_SCOPE;
    process.activity.wants_finish = false;
    process.activity.first_trial = 0;
    settle_end_load();
}

/* Like the other jobs, it returns when it is next due. */
static int64_t tend_settles(void) {
    static int failures;
    static int64_t rests_until;
    const int64_t now = clock_now();
    enum settle_kind kind = SETTLE_QUIET;
    const int64_t planned = plan_settle(&kind, now), due_at = MAX(planned, rests_until);
    if (due_at > now)
        return due_at;
    const CUresult result = settle_in_job(kind);
    if (kind == SETTLE_FINISH)
        describe_process(FOREVER);
    failures = result == CUDA_SUCCESS || result == RESULT_BUSY ? 0 : failures + 1;
    if (failures >= MOST_SETTLE_FAILURES && !process.exiting) {
        give_up(result);
        rests_until = clock_now() + LONGEST_SETTLE_RETRY;
    }
    return clock_now() + WORKER_TICK;
}

/* As the uploads come, since the process may be killed at any time. */
static int64_t tend_offers(void) {
    static int64_t rests_until;
    const int64_t start = clock_now();
    if (start < rests_until)
        return rests_until;
    DRIVER_LOCK_SCOPE;
    observations_judge();
    if (!offers_are_urgent())
        return FOREVER;
    const int64_t began = clock_now();
    const bool was_due = process.offers_due;
    offers_update();
    if (was_due)
        rests_until = clock_now() + MIN(POLL_INTERVAL * (1 + clock_now() - began), WORKER_TICK);
    return FOREVER;
}

static int64_t tend_others(void) {
    DRIVER_LOCK_SCOPE;
    if (clock_now() >= find_due_at())
        find_step();
    const int64_t swap_due_at = swap_tend();
    return MIN(swap_due_at, MAX(find_due_at(), clock_now() + WORKER_TICK));
}

/* One that asks for room is turned down if it cannot be carried out at once. */
static bool take_order(struct order *order, bool has_job) {
    MUTEX_SCOPE(&inbox.mutex);
    *order = inbox.order;
    if (order->id == inbox.taken || (!has_job && !order_asks_for_room(order)))
        return false;
    inbox.taken = order->id;
    job_note_order(false);
    return true;
}

static struct answer carry_out(const struct order *order) {
    if (order->kind == ORDER_COMMIT)
        return (struct answer){order->id, .failed = settle_in_job(SETTLE_COMMIT) != CUDA_SUCCESS};
    DRIVER_LOCK_SCOPE;
    return swap_carry_out(order);
}

static void serve_order(bool has_job) {
    struct order order;
    if (!take_order(&order, has_job))
        return;
    const struct answer answer = has_job ? carry_out(&order) : (struct answer){.order = order.id};
    /* The figures first, so that whoever reads the answer finds them at least as new. */
    if (has_job)
        describe_process(FOREVER);
    ROW_SCOPE(row);
    row->answer = answer;
}

static int64_t run_jobs(void) {
    const bool has_job = job_try_to_begin();
    int64_t due_at = clock_now() + POLL_INTERVAL;
    if (!process.exiting)
        serve_order(has_job);
    if (has_job && !process.exiting) {
        int64_t (*const tenders[])(void) = {tend_offers, tend_settles, tend_others};
        due_at = FOREVER;
        for (size_t i = 0; i < LENGTH(tenders) && !process.exiting; i++) {
            const int64_t its_due_at = tenders[i]();
            due_at = MIN(due_at, its_due_at);
        }
    }
    if (has_job)
        job_end();
    return due_at;
}

/* Nothing is due sooner than a quiet time after the call that causes it, or else that calls the
 * worker. So a rest of that length misses no deadline. */
static void *work(void *unused) {
    while (!process.exiting) {
        const int64_t latest = clock_now() + QUIET_TIME, due_at = run_jobs();
        job_await_call(MIN(due_at, latest));
    }
    return unused;
}

static pid_t worker_pid;

/* The driver's own exit handlers were registered earlier, so they run after this one. A child has
 * none of our threads, and no fork handler has told it so if clone() or _Fork() made it. */
static void stop_at_exit(void) {
    if (getpid() != worker_pid)
        return;
    CALL_SCOPE;
    process.exiting = true;
    /* A signal handler may exit from inside a call of ours, whose locks are then never let go. */
    if (memory_lock_is_mine())
        return;
    if (!job_await_end() || (!call_scope.is_nested && !settle_at_exit()))
        log_debug("the exit has waited in vain for another thread");
}

/* A neighbour has changed its row, or wants an offer. */
static void note_ring(void) {
    may_be_wanted = true;
    job_call_worker();
}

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
        note_ring();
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
        /* Deleting the directory also ends its keeper, and has had its line already. */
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
        new_keeper = true;
        job_call_worker();
    }
    known_keeper = keeper;
    loss_reported = false;
    request_flush_releases();
}

static void look_for_order(void) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct order order;
    if (!ledger_read_order(&ledger, row_seat(), client_name(), &order))
        return;
    MUTEX_SCOPE(&inbox.mutex);
    if (order.id == inbox.order.id)
        return;
    inbox.order = order;
    job_note_order(order.id != inbox.taken);
    job_call_worker();
}

static void listen_until(int64_t until) {
    for (int64_t now = clock_now(); now < until; now = clock_now()) {
        look_for_order();
        if (!ledger_await_bell(settings.directory, row_seat(), until - now))
            return;
        note_ring();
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
    swap_start();
    worker_pid = getpid();
    if (!has_worker)
        has_worker = atexit(stop_at_exit) == 0 && thread_start("weightpool", work, NULL);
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
    /* After the first try the thread does it, or a keeper that hangs would hold up every call. */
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
