/* A wait for the memory lock that ends leaves the queue in order. */
#include "tests/unit/unit.h"

#include "shim/base/thread.h"
#include "shim/sync/lock.h"

static void a_wait_that_ends_does_not_hold_up_the_next_taker(void **state) {
    (void)state;
    for (int waits = 1; waits <= 3; waits++) {
        memory_lock();
        for (int i = 0; i < waits; i++)
            assert_false(memory_lock_within(1));
        memory_unlock();
        assert_true(memory_lock_within(0));
        memory_unlock();
    }
}

static void *wait_in_vain(void *taken) {
    *(bool *)taken = memory_lock_within(SECOND / 5);
    return NULL;
}

/* As the heartbeat and the exit handler do, behind a long call of the program. */
static void several_threads_may_give_up_at_once(void **state) {
    (void)state;
    pthread_t threads[3];
    bool taken[LENGTH(threads)];
    memory_lock();
    for (size_t i = 0; i < LENGTH(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, wait_in_vain, &taken[i]), 0);
    for (size_t i = 0; i < LENGTH(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_false(taken[i]);
    }
    memory_unlock();
    assert_true(memory_lock_within(0));
    memory_unlock();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wait_that_ends_does_not_hold_up_the_next_taker),
        cmocka_unit_test(several_threads_may_give_up_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
