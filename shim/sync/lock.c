#include "shim/sync/lock.h"

#include <errno.h>
#include <utlist.h>

#include "shim/base/thread.h"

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

void memory_lock_yield(void) {
    memory_unlock();
    memory_lock();
}

bool lock_scope_begin(void) {
    memory_lock();
    return true;
}

void lock_scope_end(const bool *scope) {
    (void)scope;
    memory_unlock();
}

bool unlocked_scope_begin(void) {
    memory_unlock();
    return true;
}

void unlocked_scope_end(const bool *scope) {
    (void)scope;
    memory_lock();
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

struct call_scope call_scope_begin(void) {
    struct call_scope scope = {.saved_errno = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &scope.cancel_state);
    return scope;
}

void call_scope_end(const struct call_scope *scope) {
    pthread_setcancelstate(scope->cancel_state, NULL);
    errno = scope->saved_errno;
}
