#include "shim/sync/job.h"

#include "shim/base/clock.h"
#include "shim/base/thread.h"
#include "shim/rules/thresholds.h"
#include "shim/sync/process.h"

static pthread_mutex_t running = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int rivals;
static _Atomic bool order_waits;

static struct monitor rest = {.mutex = PTHREAD_MUTEX_INITIALIZER};
static _Atomic bool worker_is_called;

bool job_begin(void) {
    rivals++;
    pthread_mutex_lock(&running);
    rivals--;
    return true;
}

bool job_try_to_begin(void) {
    return !rivals && pthread_mutex_trylock(&running) == 0;
}

void job_end(void) {
    pthread_mutex_unlock(&running);
}

void job_scope_end(const bool *scope) {
    (void)scope;
    job_end();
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

void job_stop_all(void) {
    process.exiting = true;
    for (const int64_t deadline = clock_now() + EXIT_PATIENCE; clock_now() < deadline;
         clock_sleep(1))
        if (pthread_mutex_trylock(&running) == 0) {
            job_end();
            return;
        }
}
