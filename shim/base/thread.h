/* Threads and waits that leave the program's signals and clocks alone. */
#pragma once

#include <pthread.h>

#include "shim/base/clock.h"
#include "shim/base/common.h"

/* Starts a detached thread with every signal blocked. `name` has at most 15 characters. */
bool thread_start(const char *name, void *(*body)(void *), void *argument);

/* Set while this thread keeps the program's others from submitting work. */
extern THREAD_LOCAL bool thread_holds_up_others;

/* Before something that can take long. Doing it while others are held up is a bug, and is said. */
void thread_expect_nobody_waits(const char *action);

/* Makes a condition whose deadlines are clock_now() times. */
void condition_init(pthread_cond_t *condition);

/* Returns false once the deadline has passed. */
bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);

/* A mutex with such a condition, for a static variable. The functions need the mutex. */
struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool has_had_waiter;
};

/* Returns false once the deadline has passed, which may be FOREVER. */
bool monitor_wait(struct monitor *monitor, int64_t deadline);
void monitor_wake(struct monitor *monitor);

/* Opens each way into our code that can block. Until the end of the block the thread cannot be
 * cancelled, which would leave a lock held. Then errno is as it was. */
#define CALL_SCOPE SCOPED(call_scope_end) const struct call_scope call_scope = call_scope_begin()

struct call_scope {
    int saved_errno, cancel_state;
    bool is_nested; /* in another of this thread */
};

struct call_scope call_scope_begin(void);
void call_scope_end(const struct call_scope *scope);

/* Holds the mutex until the end of the block. */
#define MUTEX_SCOPE(mutex)                                                                         \
    SCOPED(mutex_scope_end) pthread_mutex_t *const mutex_scope = mutex_scope_begin(mutex)

static inline pthread_mutex_t *mutex_scope_begin(pthread_mutex_t *mutex) {
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mutex_scope_end(pthread_mutex_t *const *mutex) {
    pthread_mutex_unlock(*mutex);
}
