#include "shim/sync/process.h"

#include <errno.h>
#include <pthread.h>

_Atomic bool memory_active;

struct core core = {.loading = true, .epoch = 1, .round = 1};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t turn;
    uint64_t next_ticket, serving;
    CUstreamCaptureMode holders_mode;
} lock = {.mutex = PTHREAD_MUTEX_INITIALIZER, .turn = PTHREAD_COND_INITIALIZER};

void core_lock_for_reading(void) {
    pthread_mutex_lock(&lock.mutex);
    for (uint64_t ticket = lock.next_ticket++; ticket != lock.serving;)
        pthread_cond_wait(&lock.turn, &lock.mutex);
    pthread_mutex_unlock(&lock.mutex);
}

void core_unlock_for_reading(void) {
    pthread_mutex_lock(&lock.mutex);
    lock.serving++;
    pthread_cond_broadcast(&lock.turn);
    pthread_mutex_unlock(&lock.mutex);
}

static THREAD_LOCAL bool relaxed_by_us;

CUstreamCaptureMode core_relax_capture_mode(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!relaxed_by_us)
        driver.cuThreadExchangeStreamCaptureMode(&mode);
    relaxed_by_us |= mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return mode;
}

void core_restore_capture_mode(CUstreamCaptureMode mode) {
    relaxed_by_us &= mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        driver.cuThreadExchangeStreamCaptureMode(&mode);
}

void core_lock(void) {
    core_lock_for_reading();
    lock.holders_mode = core_relax_capture_mode();
}

void core_unlock(void) {
    core_restore_capture_mode(lock.holders_mode);
    core_unlock_for_reading();
}

void core_yield(void) {
    CUstreamCaptureMode mode = lock.holders_mode;
    core_unlock_for_reading();
    core_lock_for_reading();
    lock.holders_mode = mode;
}

struct scope scope_enter(void) {
    struct scope scope = {.saved_errno = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &scope.cancel_state);
    return scope;
}

void scope_leave(const struct scope *scope) {
    pthread_setcancelstate(scope->cancel_state, NULL);
    errno = scope->saved_errno;
}
