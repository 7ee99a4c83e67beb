/* When a settle is due, and what counts as free memory. */
#include "tests/unit/unit.h"

#include "shim/rules/free_memory.h"
#include "shim/rules/schedule.h"

#define START (100 * SECOND)

static struct activity after_a_load(void) {
    struct activity activity = {0};
    activity_allocate(&activity, GIB, false, true, START);
    activity_upload(&activity, GIB, START);
    return activity;
}

static void a_quiet_second_finishes_a_load(void **state) {
    (void)state;
    const struct activity activity = after_a_load();
    const struct load_status load_status = {.needs_settle = true};
    assert_int_equal(schedule_due(&activity, load_status, START + 999), DUE_NOTHING);
    assert_int_equal(schedule_due(&activity, load_status, START + 1000), DUE_FINISH);
}

static void a_pause_in_a_load_shares_but_does_not_finish(void **state) {
    (void)state;
    const struct activity activity = after_a_load();
    struct load_status load_status = {.needs_settle = true, .unwritten = true, .half_loaded = true};
    assert_int_equal(schedule_due(&activity, load_status, START + 4999), DUE_SETTLE);
    assert_int_equal(schedule_due(&activity, load_status, START + 5000), DUE_FINISH);
    load_status.launched = true;
    assert_int_equal(schedule_due(&activity, load_status, START + 1000), DUE_FINISH);
}

static void a_writer_that_never_uploads_lets_go(void **state) {
    (void)state;
    struct activity activity = {0};
    activity_allocate(&activity, GIB, false, true, START);
    assert_int_equal(schedule_due(&activity, (struct load_status){0}, START + 2999), DUE_NOTHING);
    assert_int_equal(schedule_due(&activity, (struct load_status){0}, START + 3000), DUE_FINISH);
}

static void buffers_for_each_request_do_not_put_off_the_finish(void **state) {
    (void)state;
    struct activity activity = after_a_load();
    for (int64_t now = START; now <= START + SECOND; now += 100) {
        activity_allocate(&activity, GIB + 64 * MIB, false, true, now);
        activity_upload(&activity, 64 * MIB, now);
        activity_free(&activity, 64 * MIB, now, now);
    }
    assert_int_equal(schedule_due(&activity, (struct load_status){0}, START + SECOND), DUE_FINISH);
}

static void a_model_loaded_after_another_is_progress(void **state) {
    (void)state;
    struct activity activity = after_a_load();
    activity_free(&activity, GIB, START, START + 10 * SECOND);
    activity_upload(&activity, MIB, START + 10 * SECOND);
    assert_int_equal(activity.last_change, START + 10 * SECOND);
}

static void trials_are_judged_even_while_uploads_go_on(void **state) {
    (void)state;
    struct activity activity = after_a_load();
    activity_trial(&activity, START + 900);
    assert_int_equal(schedule_due(&activity, (struct load_status){0}, START + 1899), DUE_NOTHING);
    assert_int_equal(schedule_due(&activity, (struct load_status){0}, START + 1900), DUE_FINISH);
    activity_upload(&activity, MIB, START + 5800);
    assert_int_equal(schedule_due(&activity, (struct load_status){0}, START + 5899), DUE_NOTHING);
    assert_int_equal(schedule_due(&activity, (struct load_status){0}, START + 5900), DUE_SETTLE);
}

static const struct free_memory_facts card = {.free = 20, .total = 100, .headroom = UINT64_MAX};

static void the_own_model_is_free_until_it_is_allocated(void **state) {
    (void)state;
    struct free_memory_facts facts = card;
    facts.idle = 10;
    facts.own_model = 60;
    assert_int_equal(free_memory_report(facts), 30);
    facts.starting = true;
    assert_int_equal(free_memory_report(facts), 90);
    facts.unbacked = 60;
    assert_int_equal(free_memory_report(facts), 30);
}

static void a_model_with_the_same_name_and_other_bytes_is_not_free(void **state) {
    (void)state;
    struct free_memory_facts facts = card;
    facts.starting = true;
    facts.own_model = facts.uploaded = 40;
    assert_int_equal(free_memory_report(facts), 20);
}

static void the_figure_stays_between_nothing_and_the_card(void **state) {
    (void)state;
    struct free_memory_facts facts = card;
    facts.idle = 90;
    assert_int_equal(free_memory_report(facts), 100);
    facts.unbacked = 200;
    assert_int_equal(free_memory_report(facts), 0);
}

static void a_limit_leaves_room_for_weights_that_are_to_come(void **state) {
    (void)state;
    struct free_memory_facts facts = {.free = 100, .total = 100, .headroom = 10, .model_files = 50};
    assert_int_equal(free_memory_report(facts), 10);
    facts.starting = true;
    assert_int_equal(free_memory_report(facts), 60);
    facts.weights = 50;
    assert_int_equal(free_memory_report(facts), 10);
}

static void the_worker_rests_until_something_can_be_due(void **state) {
    (void)state;
    const int64_t start = 100 * SECOND;
    struct activity activity = {0};
    assert_int_equal(schedule_next(&activity, false, start), FOREVER);
    activity_upload(&activity, GIB, start);
    assert_int_equal(schedule_next(&activity, true, start + 1), start + QUIET_TIME);
    activity_trial(&activity, start);
    activity_upload(&activity, GIB, start + LONGEST_TRIAL - 1);
    assert_int_equal(schedule_next(&activity, true, start + LONGEST_TRIAL - 1),
                     start + LONGEST_TRIAL);
}

static void no_rest_passes_over_a_settle_that_is_due(void **state) {
    (void)state;
    for (unsigned bits = 0; bits < 32; bits++) {
        const struct load_status load = {bits & 1, bits & 2, bits & 4, bits & 8};
        struct activity activity = {0};
        activity_upload(&activity, GIB, SECOND);
        if (bits & 16)
            activity_trial(&activity, SECOND + SECOND / 2);
        int64_t due = SECOND, woken = SECOND;
        while (schedule_due(&activity, load, due) == DUE_NOTHING)
            due++;
        while (schedule_due(&activity, load, woken) == DUE_NOTHING)
            woken = schedule_next(&activity, load.needs_settle, woken);
        assert_in_range(woken, due, due + WORKER_TICK);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quiet_second_finishes_a_load),
        cmocka_unit_test(a_pause_in_a_load_shares_but_does_not_finish),
        cmocka_unit_test(a_writer_that_never_uploads_lets_go),
        cmocka_unit_test(buffers_for_each_request_do_not_put_off_the_finish),
        cmocka_unit_test(a_model_loaded_after_another_is_progress),
        cmocka_unit_test(trials_are_judged_even_while_uploads_go_on),
        cmocka_unit_test(the_worker_rests_until_something_can_be_due),
        cmocka_unit_test(no_rest_passes_over_a_settle_that_is_due),
        cmocka_unit_test(the_own_model_is_free_until_it_is_allocated),
        cmocka_unit_test(a_model_with_the_same_name_and_other_bytes_is_not_free),
        cmocka_unit_test(the_figure_stays_between_nothing_and_the_card),
        cmocka_unit_test(a_limit_leaves_room_for_weights_that_are_to_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
