#include "shim/sync/drain.h"

#include "shim/sync/capture.h"
#include "shim/sync/device.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"

static struct {
    struct monitor monitor;
    bool has_thread, running;
    int64_t running_since;
    uint64_t begun, passed;
    CUcontext contexts[MAX_CONTEXTS], inside;
    size_t count;
    uint64_t endings; /* context_endings_begun, when they were listed */
    CUresult result;
} fence = {.monitor.mutex = PTHREAD_MUTEX_INITIALIZER};

static CUresult synchronize(CUcontext context) {
    if (fence.endings != context_endings_begun)
        return RESULT_BUSY;
    fence.inside = context;
    pthread_mutex_unlock(&fence.monitor.mutex);
    const CUresult result = capture_safe_synchronize(context);
    pthread_mutex_lock(&fence.monitor.mutex);
    fence.inside = NULL;
    return result;
}

static void *serve(void *unused) {
    pthread_mutex_lock(&fence.monitor.mutex);
    for (;;) {
        while (!fence.running)
            monitor_wait(&fence.monitor, FOREVER);
        CUresult result = CUDA_SUCCESS;
        for (size_t i = 0; i < fence.count && result == CUDA_SUCCESS; i++)
            result = synchronize(fence.contexts[i]);
        fence.result = result;
        fence.passed = result == CUDA_SUCCESS ? fence.begun : fence.passed;
        fence.running = false;
        monitor_wake(&fence.monitor);
    }
    return unused;
}

/* Not during a capture, which it would break, nor while a context may be ending. */
static bool fence_is_possible(void) {
    return !capture_any_open() && !context_any_ending();
}

CUresult fence_begin(void) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    if (fence.running || !fence_is_possible())
        return RESULT_BUSY;
    if (!fence.has_thread)
        fence.has_thread = thread_start("weightpool-sync", serve, NULL);
    if (!fence.has_thread)
        return fence.result = CUDA_ERROR_OPERATING_SYSTEM;
    fence.count = context_list(NULL, fence.contexts);
    fence.endings = context_endings_begun;
    fence.running = true;
    fence.running_since = clock_now();
    fence.begun++;
    monitor_wake(&fence.monitor);
    return CUDA_SUCCESS;
}

CUresult fence_await(int64_t deadline) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    const uint64_t number = fence.begun;
    while (fence.running && fence.begun == number && monitor_wait(&fence.monitor, deadline)) {
    }
    return fence.running && fence.begun == number ? RESULT_BUSY : fence.result;
}

bool fence_await_recent(void) {
    const int64_t since = fence_running_since();
    if (since != FOREVER)
        fence_await(since + SHORTEST_DRAIN);
    return fence_running_since() == FOREVER;
}

void fence_await_leaving(CUcontext context) {
    UNLOCKED_SCOPE;
    const int64_t deadline = clock_now() + DESTROY_PATIENCE;
    MUTEX_SCOPE(&fence.monitor.mutex);
    while (fence.inside == context && monitor_wait(&fence.monitor, deadline)) {
    }
}

int64_t fence_running_since(void) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    return fence.running ? fence.running_since : FOREVER;
}

uint64_t fence_next(void) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    return fence.begun + 1;
}

bool fence_has_passed(uint64_t number) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    return fence.passed >= number;
}

static int64_t allowance = SHORTEST_DRAIN;
static uint64_t holdups_before; /* the last closing */
static _Atomic int64_t backs_off_until;

/* Somebody will close the gate as soon as the running fence has passed. */
static struct {
    struct monitor monitor;
    _Atomic int64_t wanted_until;
    uint64_t closings;
} lull = {.monitor.mutex = PTHREAD_MUTEX_INITIALIZER};

static void want_lull(int64_t until) {
    MUTEX_SCOPE(&lull.monitor.mutex);
    lull.wanted_until = until;
}

static void note_closing(void) {
    MUTEX_SCOPE(&lull.monitor.mutex);
    lull.wanted_until = 0;
    lull.closings++;
    monitor_wake(&lull.monitor);
}

static void hold_still(int64_t deadline) {
    CALL_SCOPE;
    MUTEX_SCOPE(&lull.monitor.mutex);
    for (const uint64_t closings = lull.closings; lull.wanted_until && lull.closings == closings;)
        if (!monitor_wait(&lull.monitor, deadline))
            return;
}

CUresult drain_after_synchronize(CUresult result) {
    static THREAD_LOCAL int64_t last;
    const int64_t now = clock_now(), pause = MIN((now - last) / STALL_SHARE, LONGEST_LULL);
    last = now;
    if (UNLIKELY(now < lull.wanted_until) && pause && result == CUDA_SUCCESS)
        hold_still(now + pause);
    return result;
}

bool drain_await_lull(int64_t deadline) {
    const bool begun = fence_running_since() != FOREVER || fence_begin() != RESULT_BUSY;
    UNLOCKED_SCOPE;
    if (!begun) {
        clock_sleep(CALL_RETRY_INTERVAL);
        return false;
    }
    want_lull(deadline + LONGEST_LULL);
    const bool passed = fence_await(deadline) != RESULT_BUSY;
    if (passed)
        want_lull(clock_now() + LONGEST_LULL);
    return passed;
}

static CUresult synchronize_all(int64_t deadline) {
    const CUresult result = fence_begin();
    return result == CUDA_SUCCESS ? fence_await(deadline) : result;
}

static CUresult account(CUresult result, int64_t start) {
    const int64_t now = clock_now();
    if (result == RESULT_BUSY && gate_holdups != holdups_before)
        backs_off_until =
            MAX(backs_off_until, now - STALL_SHARE * STALL_CREDIT) + STALL_SHARE * (now - start);
    allowance = result == RESULT_BUSY ? MIN(2 * allowance, LONGEST_DRAIN)
                                      : MAX(allowance - allowance / 8, SHORTEST_DRAIN);
    return result;
}

CUresult drain_begin(void) {
    /* While the work that outlasted the last fence still runs, closing the gate would only stall.
     */
    if (!fence_await_recent() || !fence_is_possible())
        return RESULT_BUSY;
    const int64_t start = clock_now(), deadline = start + allowance;
    holdups_before = gate_holdups;
    const bool closed = gate_close(deadline);
    note_closing();
    const CUresult result = closed ? synchronize_all(deadline) : RESULT_BUSY;
    if (result != CUDA_SUCCESS)
        gate_open();
    return account(result, start);
}

CUresult drain_again(void) {
    const int64_t start = clock_now();
    return account(synchronize_all(start + allowance), start);
}

void drain_end(void) {
    gate_open();
}

bool drain_once(void) {
    DRAIN_SCOPE(drained);
    return drained == CUDA_SUCCESS;
}

bool drain_backs_off(void) {
    return clock_now() < backs_off_until;
}

void drain_await_idle(void) {
    fence_await(clock_now() + LONGEST_DRAIN);
}

bool drain_is_worth_waiting(int64_t deadline, bool is_needed) {
    const int64_t longer = is_needed ? MAX(settings.timeout - CALL_PATIENCE, 0) : 0;
    return !capture_open_on_this_thread() &&
           clock_now() - longer < MIN(deadline, fence_running_since() + CALL_PATIENCE);
}
