#include "shim/settle/background.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "shim/base/thread.h"
#include "shim/client/client.h"
#include "shim/guard/slot.h"
#include "shim/rules/page.h"
#include "shim/settle/commit_requests.h"
#include "shim/settle/settle.h"
#include "shim/settle/summary.h"
#include "shim/space/release.h"
#include "shim/space/request_data.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"

static _Atomic bool new_keeper;

static uint64_t blank_bytes(const struct allocation *allocation) {
    uint32_t pages = 0;
    for (uint32_t index = 0; index < allocation->page_count; index++)
        pages += allocation->pages[index].state == PAGE_BLANK;
    return pages_bytes(pages);
}

static struct load_status survey(int64_t now, bool *retry_due, bool *retired) {
    struct load_status load_status = {.launched = process.launched};
    uint64_t blank = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next) {
        *retired |= next->life == ALLOCATION_RETIRED;
        if (next->life != ALLOCATION_LIVE)
            continue;
        const struct settle_facts facts = settle_facts_of(next);
        load_status.needs_settle |= settle_is_due(facts, now);
        *retry_due |= settle_has_work(facts, SETTLE_RETRY, now);
        if (process.activity.wants_finish && !load_status.launched &&
            now - process.activity.last_change >= QUIET_TIME) {
            uint64_t bytes = blank_bytes(next);
            load_status.half_loaded |= next->uploaded_bytes && bytes >= SMALLEST_BURST;
            blank += bytes;
        }
    }
    load_status.unwritten = blank >= SMALLEST_BURST;
    return load_status;
}

static void start_over(void) {
    for (struct allocation *next = arena.allocations; next; next = next->next)
        allocation_note_settle(next, SETTLE_MEETS_NEW_KEEPER);
    process.activity.wants_finish = true;
    slots_publish();
}

/* Returns whether a settle is due. */
static bool plan(enum settle_kind *kind, bool *retired) {
    LOCK_SCOPE;
    const int64_t now = clock_now();
    if (atomic_exchange(&new_keeper, false))
        start_over();
    request_data_withdraw_unused();
    bool retry_due = false;
    enum due due = schedule_due(&process.activity, survey(now, &retry_due, retired), now);
    if (process.uploads_in_flight)
        return false;
    if (due != DUE_NOTHING) {
        *kind = due == DUE_FINISH ? SETTLE_FINISH : SETTLE_QUIET;
        return true;
    }
    if (!process.activity.wants_finish &&
        now - MAX(process.activity.last_change, process.activity.driver_grew_at) >=
            SILENCE_BEFORE_VERDICT)
        summary_of_nothing_shared();
    *kind = SETTLE_RETRY;
    return retry_due && !process.activity.wants_finish && client_is_connected();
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

static void serve_commit_request(void) {
    const struct commit_requests requests = commit_requests_read();
    if (commit_is_wanted(requests))
        commit_requests_note_served(requests, settle_commit() == CUDA_SUCCESS);
}

static bool any_on_host(void) {
    LOCK_SCOPE;
    for (const struct device *device = devices; device; device = device->next)
        if (device->host_bytes)
            return true;
    return false;
}

/* For a tick at most, since other work may fall due. */
static void move_back(void) {
    for (const int64_t end = clock_now() + SETTLE_TICK;
         any_on_host() && settle_move_back() && clock_now() < end;) {
    }
}

static void *run(void *unused) {
    int64_t rest_until = 0;
    for (int failures = 0; !process.exiting; clock_sleep(SETTLE_TICK)) {
        serve_commit_request();
        settle_find();
        enum settle_kind kind = SETTLE_QUIET;
        bool retired = false;
        const bool due = plan(&kind, &retired) && clock_now() >= rest_until;
        if (retired && !process.exiting) {
            DRIVER_LOCK_SCOPE;
            release_reap();
        }
        if (!due) {
            move_back();
            continue;
        }
        CUresult result = settle(kind, clock_now() + CALL_PATIENCE);
        failures = result == CUDA_SUCCESS || result == RESULT_BUSY ? 0 : failures + 1;
        if (failures >= MOST_SETTLE_FAILURES && !process.exiting) {
            give_up(result);
            rest_until = clock_now() + LONGEST_SETTLE_RETRY;
        }
    }
    return unused;
}

/* The driver's own exit handlers were registered earlier, so they run after this one. */
static void stop_at_exit(void) {
    if (memory_active)
        settle_stop();
}

bool background_start(void) {
    return atexit(stop_at_exit) == 0 && thread_start("weightpool", run, NULL);
}

void background_note_new_keeper(void) {
    new_keeper = true;
}
