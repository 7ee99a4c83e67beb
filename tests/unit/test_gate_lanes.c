#include <pthread.h>
#include <sched.h>

#include "shim/base/clock.h"
#include "shim/sync/gate.h"
#include "tests/unit/unit.h"

/* More than there are lanes, so that some have their own and some share. */
#define THREADS 200
#define PASSES 2000
#define PATIENCE (20 * SECOND)

static _Atomic unsigned inside, finished;
static pthread_barrier_t start;

static void *pass_through(void *unused) {
    pthread_barrier_wait(&start);
    for (int pass = 0; pass < PASSES; pass++) {
        struct gate_lane *lane = gate_enter();
        inside++;
        if (pass % 500 == 0)
            sched_yield();
        inside--;
        gate_leave(lane);
    }
    finished++;
    return unused;
}

static void nobody_is_inside_a_closed_gate(void **state) {
    (void)state;
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS + 1);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, pass_through, NULL), 0);
    pthread_barrier_wait(&start);
    /* The last closing, after all have gone, would fail if a lane had lost count. */
    for (bool last = false; !last;) {
        last = finished == THREADS;
        assert_true(gate_close(clock_now() + PATIENCE));
        assert_int_equal(inside, 0);
        gate_open();
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void a_thread_inside_keeps_it_open_until_the_deadline(void **state) {
    (void)state;
    struct gate_lane *lane = gate_enter();
    assert_false(gate_close(clock_now() + 10));
    assert_false(gate_flags);
    gate_leave(lane);
    assert_true(gate_close(clock_now() + PATIENCE));
    gate_open();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_inside_keeps_it_open_until_the_deadline),
        cmocka_unit_test(nobody_is_inside_a_closed_gate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
