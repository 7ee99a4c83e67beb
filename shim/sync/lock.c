#include "shim/sync/lock.h"

#include <errno.h>
#include <pthread.h>

#include "shim/base/clock.h"
#include "shim/base/thread.h"

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t turn;
    uint64_t next_ticket, serving;
} lock = {.mutex = PTHREAD_MUTEX_INITIALIZER, .turn = PTHREAD_COND_INITIALIZER};

static THREAD_LOCAL bool relaxed_by_us;

void memory_lock(void) {
    MUTEX_SCOPE(&lock.mutex);
    for (uint64_t ticket = lock.next_ticket++; ticket != lock.serving;)
        pthread_cond_wait(&lock.turn, &lock.mutex);
}

void memory_unlock(void) {
    MUTEX_SCOPE(&lock.mutex);
    lock.serving++;
    pthread_cond_broadcast(&lock.turn);
}

void memory_lock_yield(void) {
    memory_unlock();
    memory_lock();
}

/* The holder's ticket and one, or 0. */
static uint64_t holder(void) {
    MUTEX_SCOPE(&lock.mutex);
    return lock.next_ticket == lock.serving ? 0 : lock.serving + 1;
}

bool memory_lock_is_stuck(int64_t deadline) {
    for (const uint64_t first = holder(); first && holder() == first; clock_sleep(1))
        if (clock_now() >= deadline)
            return true;
    return false;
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
