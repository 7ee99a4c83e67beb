/* Which settle takes an allocation, and how one that stalls backs off. */
#include "tests/unit/unit.h"

#include "shim/rules/sharing.h"

#define START (100 * SECOND)
#define LATER (START + 60 * SECOND)

static struct settle_facts weights_in(enum settle_state state) {
    return (struct settle_facts){
        .status.state = state, .uploaded_at = START, .holds_weights = true};
}

static struct settle_status stall_in(struct settle_status status, enum settle_event choice,
                                     int64_t now) {
    const enum settle_event events[] = {choice, SETTLE_CLEARS, SETTLE_STALLS, SETTLE_ENDS};
    for (size_t i = 0; i < LENGTH(events); i++)
        status = settle_status_after(status, events[i], now);
    return status;
}

static void each_state_has_its_settles(void **state) {
    (void)state;
    /* clang-format off */
    static const bool takes[][SETTLE_COMMIT + 1] = {
        /*                   quiet  finish retry  wanted asked  demand commit */
        [STATE_SETTLED]   = {false, false, false, false, false, false, false},
        [STATE_LEFT_OVER] = {false, false, false, false, false, false, true},
        [STATE_STALLED]   = {false, false, true,  false, false, false, true},
        [STATE_POSTPONED] = {false, true,  false, false, false, false, true},
        [STATE_CHANGED]   = {true,  true,  false, false, true,  true,  true},
    };
    /* clang-format on */
    for (size_t row = 0; row < LENGTH(takes); row++)
        for (enum settle_kind kind = SETTLE_QUIET; kind <= SETTLE_COMMIT; kind++)
            assert_int_equal(settle_has_work(weights_in(row), kind, LATER), takes[row][kind]);
}

static void a_fresh_upload_waits_unless_the_program_asks(void **state) {
    (void)state;
    const struct settle_facts facts = weights_in(STATE_CHANGED);
    assert_false(settle_has_work(facts, SETTLE_QUIET, START + 999));
    assert_true(settle_has_work(facts, SETTLE_QUIET, START + 1000));
    assert_true(settle_has_work(facts, SETTLE_ON_DEMAND, START));
}

static void only_a_commit_takes_rewritten_pages(void **state) {
    (void)state;
    const struct settle_facts facts = {.status.state = STATE_CHANGED, .rewritten = true};
    for (enum settle_kind kind = SETTLE_QUIET; kind <= SETTLE_COMMIT; kind++)
        assert_int_equal(settle_has_work(facts, kind, LATER), kind == SETTLE_COMMIT);
}

static void left_overs_and_trials_join_other_settles(void **state) {
    (void)state;
    struct settle_facts facts = weights_in(STATE_SETTLED);
    assert_false(settle_takes_along(facts));
    facts.on_trial = true;
    assert_true(settle_takes_along(facts));
    assert_true(settle_takes_along(weights_in(STATE_LEFT_OVER)));
    assert_true(settle_takes_along(weights_in(STATE_STALLED)));
}

static void a_change_during_a_settle_outlasts_it(void **state) {
    (void)state;
    const enum settle_event events[] = {SETTLE_CHOOSES,     SETTLE_CLEARS,    SETTLE_SEES_CHANGE,
                                        SETTLE_LEAVES_OVER, SETTLE_POSTPONES, SETTLE_ENDS};
    struct settle_status status = {0};
    for (size_t i = 0; i < LENGTH(events); i++) {
        status = settle_status_after(status, events[i], START);
        assert_int_equal(status.chosen, events[i] != SETTLE_ENDS);
    }
    assert_int_equal(status.state, STATE_CHANGED);
}

static void retries_back_off_up_to_a_limit(void **state) {
    (void)state;
    struct settle_facts facts = weights_in(STATE_CHANGED);
    facts.status = stall_in(facts.status, SETTLE_CHOOSES, START);
    assert_false(settle_has_work(facts, SETTLE_RETRY, START + 999));
    assert_true(settle_has_work(facts, SETTLE_RETRY, START + 1000));
    facts.status = stall_in(facts.status, SETTLE_CHOOSES_TO_RETRY, START + 1000);
    assert_int_equal(facts.status.retry_at, START + 2250);
    for (int i = 0; i < 100; i++)
        facts.status = stall_in(facts.status, SETTLE_CHOOSES_TO_RETRY, LATER);
    assert_int_equal(facts.status.retry_at, LATER + 32 * SECOND);
}

static void success_or_a_new_keeper_ends_the_back_off(void **state) {
    (void)state;
    const struct settle_status slow = {.chosen = true, .retry_interval = 32 * SECOND};
    const enum settle_event endings[] = {SETTLE_ENDS, SETTLE_MEETS_NEW_KEEPER};
    for (size_t i = 0; i < LENGTH(endings); i++) {
        const struct settle_status status = settle_status_after(slow, endings[i], START);
        assert_int_equal(stall_in(status, SETTLE_CHOOSES, START).retry_at, START + SECOND);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_state_has_its_settles),
        cmocka_unit_test(a_fresh_upload_waits_unless_the_program_asks),
        cmocka_unit_test(only_a_commit_takes_rewritten_pages),
        cmocka_unit_test(left_overs_and_trials_join_other_settles),
        cmocka_unit_test(a_change_during_a_settle_outlasts_it),
        cmocka_unit_test(retries_back_off_up_to_a_limit),
        cmocka_unit_test(success_or_a_new_keeper_ends_the_back_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
