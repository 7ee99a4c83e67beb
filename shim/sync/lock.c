#include "shim/sync/lock.h"

#include <errno.h>
#include <pthread.h>

#include "shim/base/clock.h"
#include "shim/base/thread.h"

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t turn;
    uint64_t next_ticket, serving;
    uint64_t abandoned; /* a ticket whose holder has stopped waiting, or 0 */
} lock = {.mutex = PTHREAD_MUTEX_INITIALIZER, .turn = PTHREAD_COND_INITIALIZER};

static THREAD_LOCAL bool relaxed_by_us, holds_lock;

void memory_lock(void) {
    MUTEX_SCOPE(&lock.mutex);
    for (uint64_t ticket = lock.next_ticket++; ticket != lock.serving;)
        pthread_cond_wait(&lock.turn, &lock.mutex);
    holds_lock = true;
}

bool memory_lock_is_mine(void) {
    return holds_lock;
}

void memory_unlock(void) {
    MUTEX_SCOPE(&lock.mutex);
    holds_lock = false;
    if (++lock.serving == lock.abandoned) {
        lock.serving++;
        lock.abandoned = 0;
    }
    pthread_cond_broadcast(&lock.turn);
}

void memory_lock_yield(void) {
    memory_unlock();
    memory_lock();
}

bool memory_lock_within(int64_t patience) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const struct timespec deadline =
        clock_timespec(now.tv_sec * SECOND + now.tv_nsec / 1000000 + patience);
    MUTEX_SCOPE(&lock.mutex);
    const uint64_t ticket = lock.abandoned ? lock.abandoned : lock.next_ticket++;
    lock.abandoned = 0;
    while (ticket != lock.serving && !pthread_cond_timedwait(&lock.turn, &lock.mutex, &deadline)) {
    }
    if (ticket != lock.serving)
        lock.abandoned = ticket;
    return holds_lock = !lock.abandoned;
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
