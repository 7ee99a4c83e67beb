#include "shim/sync/lock.h"

#include <utlist.h>

#include "shim/rules/thresholds.h"

struct waiter {
    struct waiter *prev, *next;
};

static struct {
    struct monitor monitor;
    struct waiter *queue;
    bool is_held;
} lock = {.monitor.mutex = PTHREAD_MUTEX_INITIALIZER};

static THREAD_LOCAL bool relaxed_by_us, holds_lock;

static bool take_by(int64_t deadline) {
    struct waiter self;
    MUTEX_SCOPE(&lock.monitor.mutex);
    DL_APPEND(lock.queue, &self);
    while ((lock.is_held || lock.queue != &self) && monitor_wait(&lock.monitor, deadline)) {
    }
    holds_lock = !lock.is_held && lock.queue == &self;
    lock.is_held |= holds_lock;
    DL_DELETE(lock.queue, &self);
    return holds_lock;
}

void memory_lock(void) {
    take_by(FOREVER);
}

bool memory_lock_within(int64_t patience) {
    return take_by(clock_now() + patience);
}

bool memory_lock_is_mine(void) {
    return holds_lock;
}

void memory_unlock(void) {
    MUTEX_SCOPE(&lock.monitor.mutex);
    holds_lock = lock.is_held = false;
    monitor_wake(&lock.monitor);
}

CUstreamCaptureMode relaxed_capture_begin(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!relaxed_by_us)
        driver.cuThreadExchangeStreamCaptureMode(&mode);
    relaxed_by_us |= mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return mode;
}

void relaxed_capture_end(const CUstreamCaptureMode *programs_mode) {
    CUstreamCaptureMode mode = *programs_mode;
    relaxed_by_us &= mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        driver.cuThreadExchangeStreamCaptureMode(&mode);
}

static pthread_mutex_t job_mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int rivals;
static _Atomic bool order_waits;

static struct monitor rest = {.mutex = PTHREAD_MUTEX_INITIALIZER};
static _Atomic bool worker_is_called;

void job_begin(void) {
    rivals++;
    pthread_mutex_lock(&job_mutex);
    rivals--;
}

bool job_try_to_begin(void) {
    return !rivals && pthread_mutex_trylock(&job_mutex) == 0;
}

void job_end(void) {
    pthread_mutex_unlock(&job_mutex);
}

bool job_is_in_the_way(void) {
    return rivals || order_waits;
}

void job_note_order(bool is_waiting) {
    order_waits = is_waiting;
}

void job_call_worker(void) {
    if (atomic_exchange(&worker_is_called, true))
        return;
    MUTEX_SCOPE(&rest.mutex);
    monitor_wake(&rest);
}

void job_await_call(int64_t deadline) {
    MUTEX_SCOPE(&rest.mutex);
    while (!worker_is_called && monitor_wait(&rest, deadline)) {
    }
    worker_is_called = false;
}

bool job_await_end(void) {
    for (const int64_t deadline = clock_now() + EXIT_PATIENCE; clock_now() < deadline;
         clock_sleep(1))
        if (pthread_mutex_trylock(&job_mutex) == 0) {
            job_end();
            return true;
        }
    return false;
}
