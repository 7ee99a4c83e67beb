/* The map that launches read without a lock. */
#include "tests/unit/unit.h"

#include <pthread.h>

#include "shim/base/handle_map.h"

static void *key(uintptr_t number) {
    return (void *)(64 * (number + 1));
}

static void *value(uintptr_t number) {
    return (void *)(3 * number + 1);
}

static void it_keeps_every_key_as_it_grows(void **state) {
    (void)state;
    static struct handle_map map;
    assert_null(handle_map_get(&map, key(0)));
    for (uintptr_t i = 0; i < 10000; i++)
        assert_true(handle_map_set(&map, key(i), value(i)));
    for (uintptr_t i = 0; i < 10000; i += 2)
        assert_true(handle_map_set(&map, key(i), NULL));
    for (uintptr_t i = 0; i < 10000; i++)
        assert_ptr_equal(handle_map_get(&map, key(i)), i % 2 ? value(i) : NULL);
    handle_map_clear(&map);
    assert_null(handle_map_get(&map, key(1)));
}

static struct handle_map churned;
static _Atomic uintptr_t newest;
static _Atomic bool done;

static void *count_wrong_answers(void *wrong) {
    while (!done) {
        uintptr_t number = newest;
        void *found = handle_map_get(&churned, key(number));
        *(size_t *)wrong += found && found != value(number);
    }
    return NULL;
}

static void churn_neither_grows_it_nor_misleads_a_reader(void **state) {
    (void)state;
    size_t wrong = 0;
    pthread_t reader;
    assert_int_equal(pthread_create(&reader, NULL, count_wrong_answers, &wrong), 0);
    for (uintptr_t i = 4; i < 200000; i++) {
        assert_true(handle_map_set(&churned, key(i), value(i)));
        newest = i;
        handle_map_set(&churned, key(i - 4), NULL);
    }
    done = true;
    pthread_join(reader, NULL);
    assert_int_equal(wrong, 0);
    assert_null(churned.table->outgrown);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_keeps_every_key_as_it_grows),
        cmocka_unit_test(churn_neither_grows_it_nor_misleads_a_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
