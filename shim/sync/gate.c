#include "shim/sync/gate.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "shim/base/thread.h"
#include "shim/rules/thresholds.h"
#include "shim/sync/lock.h"

/* The first threads get a lane each, and all later ones share the rest. */
#define OWN_LANES 96
#define LANES 128

_Atomic bool gate_closed;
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
    while (gate_closed)
        pthread_cond_wait(&opened, &mutex);
}

void gate_wait(struct gate_lane *lane) {
    CALL_SCOPE;
    waiters++;
    gate_holdups++;
    do {
        gate_leave(lane);
        await_opening();
        atomic_fetch_add(&lane->inside, 1);
    } while (gate_closed);
    waiters--;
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
    gate_closed = thread_holds_up_others = true;
    for (struct gate_lane *lane = lanes; lane < lanes + LANES; lane++)
        if (!await_zero(&lane->inside, deadline)) {
            gate_open();
            return false;
        }
    return true;
}

void gate_open(void) {
    MUTEX_SCOPE(&mutex);
    gate_closed = thread_holds_up_others = false;
    pthread_cond_broadcast(&opened);
}
