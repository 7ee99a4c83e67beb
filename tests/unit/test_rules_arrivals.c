#include "shim/rules/thresholds.h"
#include "shim/rules/turns.h"
#include "tests/unit/unit.h"

static struct arrivals arrivals;
static struct gpu_look look;

static int clear(void **state) {
    (void)state;
    arrivals = (struct arrivals){0};
    look = (struct gpu_look){.time = SECOND, .free_bytes = GIB};
    return 0;
}

static void add(struct numbers *numbers, uint32_t number) {
    numbers->items[numbers->count++] = number;
}

static bool has_arrived(void) {
    look.time += ARRIVAL_CHECK_INTERVAL;
    return arrivals_note(&arrivals, &look);
}

static void a_new_process_counts_once_and_one_of_the_first_look_never(void **state) {
    (void)state;
    add(&look.processes, 1);
    assert_false(has_arrived());
    look.free_bytes = 0;
    assert_false(has_arrived());
    look.processes.items[0] = 2;
    assert_true(has_arrived());
    assert_false(has_arrived());
}

static void a_member_explains_one_process_even_while_its_forerunner_is_listed(void **state) {
    (void)state;
    add(&look.members, 10);
    add(&look.processes, 1);
    assert_false(has_arrived());
    look.members.items[0] = 11;
    assert_false(has_arrived());
    add(&look.processes, 2);
    add(&look.processes, 2);
    assert_false(has_arrived());
    add(&look.processes, 3);
    assert_true(has_arrived());
}

static void a_member_that_never_gets_a_context_hides_nobody_for_long(void **state) {
    (void)state;
    add(&look.members, 10);
    assert_false(has_arrived());
    look.time += CONTEXT_PATIENCE;
    add(&look.processes, 1);
    assert_true(has_arrived());
}

static void without_a_list_a_fall_counts_if_members_rest_before_and_after_it(void **state) {
    (void)state;
    for (int works_at = 0; works_at < 4; works_at++) {
        bool arrived = false;
        clear(NULL);
        for (int i = 0; i < 3; i++) {
            look.members_rest = i != works_at;
            look.free_bytes = i ? MIB : GIB;
            arrived |= has_arrived();
        }
        assert_int_equal(arrived, works_at == 3);
    }
}

static void a_fall_that_the_pool_explains_or_that_passes_is_no_arrival(void **state) {
    (void)state;
    for (int grows_at = 1; grows_at <= 3; grows_at++) {
        clear(NULL);
        for (int i = 0; i < 5; i++) {
            look.free_bytes = i == 0 || (grows_at == 3 && i > 1) ? GIB : MIB;
            look.pool_bytes = grows_at < 3 && i >= grows_at ? GIB - MIB : 0;
            look.members_rest = true;
            assert_false(has_arrived());
        }
    }
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup(name, clear)
    const struct CMUnitTest tests[] = {
        TEST(a_new_process_counts_once_and_one_of_the_first_look_never),
        TEST(a_member_explains_one_process_even_while_its_forerunner_is_listed),
        TEST(a_member_that_never_gets_a_context_hides_nobody_for_long),
        TEST(without_a_list_a_fall_counts_if_members_rest_before_and_after_it),
        TEST(a_fall_that_the_pool_explains_or_that_passes_is_no_arrival),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
