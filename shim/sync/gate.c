#include "shim/sync/gate.h"

#include <sched.h>

#include "shim/rules/thresholds.h"
#include "shim/sync/lock.h"

/* The first threads get a lane each, and all later ones share the rest. */
#define OWN_LANES 96
#define LANES 128

_Atomic uint8_t gate_flags;
void (*_Atomic gate_watcher)(bool may_wait);
_Atomic uint64_t gate_holdups;
THREAD_LOCAL struct gate_lane *gate_own_lane;

static struct gate_lane lanes[LANES];
static _Atomic uint64_t lanes_given;
static _Atomic unsigned waiters;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;

struct gate_lane *gate_choose_lane(void) {
    const uint64_t turn = lanes_given++;
    gate_own_lane = &lanes[turn < OWN_LANES ? turn : OWN_LANES + turn % (LANES - OWN_LANES)];
    if (turn < OWN_LANES)
        gate_own_lane->has_one_thread = true;
    return gate_own_lane;
}

static void await_opening(void) {
    MUTEX_SCOPE(&mutex);
    while (gate_flags & GATE_CLOSED)
        pthread_cond_wait(&opened, &mutex);
}

static void pass_closing(struct gate_lane *lane) {
    CALL_SCOPE;
    waiters++;
    gate_holdups++;
    do {
        gate_leave(lane);
        await_opening();
        atomic_fetch_add(&lane->inside, 1);
    } while (gate_flags & GATE_CLOSED);
    waiters--;
}

void gate_knock(void) {
    if (gate_flags & (GATE_WATCHED | GATE_ASLEEP))
        gate_watcher(!memory_lock_is_mine());
}

void gate_wait(struct gate_lane *lane) {
    /* The holder of the lock has knocked already, or enters for work of our own. It cannot wake the
     * process, and need not: swapped memory is mapped. */
    const uint8_t heeded = memory_lock_is_mine() ? GATE_CLOSED : UINT8_MAX;
    for (uint8_t flags; (flags = gate_flags & heeded);) {
        if (flags & ~GATE_CLOSED) {
            gate_leave(lane);
            gate_knock();
            atomic_fetch_add(&lane->inside, 1);
        } else {
            pass_closing(lane);
        }
    }
}

static bool await_zero(_Atomic unsigned *counter, int64_t deadline) {
    for (int spins = 0; *counter; spins++) {
        if (clock_now() >= deadline)
            return false;
        if (spins < GATE_SPINS)
            sched_yield();
        else
            clock_sleep(1);
    }
    return true;
}

bool gate_has_waiters(void) {
    return waiters;
}

bool gate_holds_slow_call(void) {
    for (const struct gate_lane *lane = lanes; lane < lanes + LANES; lane++)
        if (lane->came_slowly)
            return true;
    return false;
}

bool gate_close(int64_t deadline) {
    /* Those whom the last closing held up pass first, or a run of closings would be one long one.
     */
    await_zero(&waiters, clock_now() + GATE_COURTESY);
    gate_flags |= GATE_CLOSED;
    thread_holds_up_others = true;
    for (struct gate_lane *lane = lanes; lane < lanes + LANES; lane++)
        if (!await_zero(&lane->inside, deadline)) {
            gate_open();
            return false;
        }
    return true;
}

void gate_open(void) {
    MUTEX_SCOPE(&mutex);
    gate_flags &= ~GATE_CLOSED;
    thread_holds_up_others = false;
    pthread_cond_broadcast(&opened);
}
