#include "shim/base/thread.h"

#include <errno.h>
#include <signal.h>

#include "shim/base/log.h"

THREAD_LOCAL bool thread_holds_up_others;

void thread_expect_nobody_waits(const char *action) {
    if (thread_holds_up_others)
        log_warn("internal error: the program's threads are held up while we %s", action);
}

bool thread_start(const char *name, void *(*body)(void *), void *argument) {
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}

void condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline) {
    struct timespec limit = clock_timespec(deadline);
    return pthread_cond_timedwait(condition, mutex, &limit) == 0;
}

bool monitor_wait(struct monitor *monitor, int64_t deadline) {
    if (!monitor->has_had_waiter)
        condition_init(&monitor->changed);
    monitor->has_had_waiter = true;
    return deadline < FOREVER ? condition_wait(&monitor->changed, &monitor->mutex, deadline)
                              : pthread_cond_wait(&monitor->changed, &monitor->mutex) == 0;
}

void monitor_wake(struct monitor *monitor) {
    if (monitor->has_had_waiter)
        pthread_cond_broadcast(&monitor->changed);
}

static THREAD_LOCAL bool is_in_call;

struct call_scope call_scope_begin(void) {
    struct call_scope scope = {.saved_errno = errno, .is_nested = is_in_call};
    is_in_call = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &scope.cancel_state);
    return scope;
}

void call_scope_end(const struct call_scope *scope) {
    pthread_setcancelstate(scope->cancel_state, NULL);
    is_in_call = scope->is_nested;
    errno = scope->saved_errno;
}
