#include "shim/sync/process.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "shim/base/descriptor.h"
#include "shim/settings.h"

struct core core = {.loading = true, .epoch = 1, .round = 1};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t turn;
    uint64_t next_ticket, serving;
    CUstreamCaptureMode holders_mode;
} lock = {.mutex = PTHREAD_MUTEX_INITIALIZER, .turn = PTHREAD_COND_INITIALIZER};

static struct {
    pthread_mutex_t mutex;
    struct failure current, last_said;
} trouble = {.mutex = PTHREAD_MUTEX_INITIALIZER};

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

void core_note_trouble(const struct failure *failure) {
    pthread_mutex_lock(&trouble.mutex);
    trouble.current = failure ? *failure : (struct failure){""};
    pthread_mutex_unlock(&trouble.mutex);
}

void core_report_trouble(const struct failure *failure) {
    /* That makes all kinds of things fail, and the driver's errors do not name it. */
    static const struct failure scarcity = {
        "too many open files: the process is at its limit of descriptors (`ulimit -n`)"};
    if (descriptors_are_scarce())
        failure = &scarcity;
    pthread_mutex_lock(&trouble.mutex);
    bool is_news = strcmp(failure->text, trouble.last_said.text) != 0;
    trouble.current = trouble.last_said = *failure;
    pthread_mutex_unlock(&trouble.mutex);
    if (is_news)
        log_warn("%s; %s", failure->text,
                 settings.strict ? "the call fails, because of WEIGHTPOOL_STRICT"
                                 : "memory stays private");
}

struct failure core_trouble(void) {
    pthread_mutex_lock(&trouble.mutex);
    struct failure current = trouble.current;
    pthread_mutex_unlock(&trouble.mutex);
    return current;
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
