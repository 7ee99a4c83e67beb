/* A wait for the memory lock that ends leaves the queue in order. */
#include "tests/unit/unit.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wait_that_ends_does_not_hold_up_the_next_taker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
