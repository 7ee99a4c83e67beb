/* What a trial makes private, and what it shows. */
#include "tests/unit/unit.h"

#include "shim/rules/verdict.h"

static const struct page weights = {.state = PAGE_UPLOADED, .upload_first = 2, .upload_end = 6};
static const struct trial_facts clean = {
    .slot = SLOT_ON_TRIAL, .standing = TRIAL_FAIR, .due = true, .page_unchanged = true};

static void a_trial_is_fair_only_if_a_write_would_show(void **state) {
    (void)state;
    assert_int_equal(trial_standing(&weights, false), TRIAL_FAIR);
    assert_int_equal(trial_standing(&weights, true), TRIAL_BLIND);
    assert_int_equal(
        trial_standing(&(struct page){.state = PAGE_UPLOADED, .constant = true}, false),
        TRIAL_BLIND);
    assert_int_equal(trial_standing(&(struct page){.state = PAGE_CLAIMED}, false), TRIAL_BLIND);
}

static void any_doubt_withholds_trust(void **state) {
    (void)state;
    assert_true(trial_earns_trust(clean));
    struct trial_facts doubts[] = {clean, clean, clean, clean, clean, clean};
    doubts[0].slot = SLOT_DISTRUSTED;
    doubts[1].standing = TRIAL_BLIND;
    doubts[2].standing = TRIAL_VOID;
    doubts[3].due = false;
    doubts[4].launch_failed = true;
    doubts[5].page_unchanged = false;
    for (size_t i = 0; i < LENGTH(doubts); i++)
        assert_false(trial_earns_trust(doubts[i]));
}

static void a_trial_that_will_recur_is_a_strike(void **state) {
    (void)state;
    struct trial_facts facts = {.slot = SLOT_ON_TRIAL, .standing = TRIAL_BLIND};
    assert_int_equal(trial_outcome(facts), TRIAL_GOES_ON);
    facts.due = true;
    assert_int_equal(trial_outcome(facts), TRIAL_STRIKES);
    facts.standing = TRIAL_VOID;
    assert_int_equal(trial_outcome(facts), TRIAL_ENDS);
    facts.slot = SLOT_DISTRUSTED;
    assert_int_equal(trial_outcome(facts), TRIAL_STRIKES);
    assert_int_equal(
        trial_outcome((struct trial_facts){.slot = SLOT_TRUSTED, .standing = TRIAL_BLIND}),
        TRIAL_ENDS);
}

static void a_costly_reach_is_cut_to_its_upload(void **state) {
    (void)state;
    assert_int_equal(trial_reach(&weights, 3, 50, 100, 200, UINT64_MAX), 50);
    assert_int_equal(trial_reach(&weights, 3, 50, 101, 200, UINT64_MAX), 6);
    assert_int_equal(trial_reach(&weights, 3, 50, 100, 200, 99), 6);
    assert_int_equal(trial_reach(&(struct page){0}, 3, 50, 100, 0, 0), 4);
}

static void blame_stops_at_the_start_of_the_upload(void **state) {
    (void)state;
    assert_int_equal(trial_blamed_from(&weights, 4), 2);
    assert_int_equal(trial_blamed_from(&(struct page){0}, 4), 4);
}

static void a_trial_after_the_tolerance_can_still_repeat_its_strike(void **state) {
    (void)state;
    assert_false(strike_is_repeat(0, 1));
    assert_true(strike_is_tolerated(1, 50 * SECOND));
    assert_false(strike_is_tolerated(1, 51 * SECOND));
    assert_true(strike_is_repeat(1, 51 * SECOND));
    assert_false(strike_is_repeat(1, 61 * SECOND));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_trial_is_fair_only_if_a_write_would_show),
        cmocka_unit_test(any_doubt_withholds_trust),
        cmocka_unit_test(a_trial_that_will_recur_is_a_strike),
        cmocka_unit_test(a_costly_reach_is_cut_to_its_upload),
        cmocka_unit_test(blame_stops_at_the_start_of_the_upload),
        cmocka_unit_test(a_trial_after_the_tolerance_can_still_repeat_its_strike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
