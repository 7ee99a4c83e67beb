#include "shim/rules/verdict.h"
#include "tests/unit/unit.h"

#define TREATMENT(...) verdict_treatment((struct pointer_facts){__VA_ARGS__})
#define ON_WEIGHTS .aims_at_weights = true, .shows_writes = true

static const char slots[3];

static void evidence_of_a_write_beats_any_of_a_read(void **state) {
    (void)state;
    for (enum evidence evidence = EVIDENCE_NONE; evidence < EVIDENCE_COUNT; evidence++) {
        assert_int_equal(TREATMENT(.evidence = evidence, .claim = CLAIM_WRITES, ON_WEIGHTS),
                         TREAT_WRITE);
        assert_int_equal(
            TREATMENT(.evidence = evidence, .claim = CLAIM_READS, .twice = true, ON_WEIGHTS),
            evidence_says_writes(evidence) ? TREAT_WRITE : TREAT_TRUST);
    }
    assert_int_equal(TREATMENT(.evidence = EVIDENCE_CONST, .twice = true), TREAT_TRUST);
    assert_int_equal(TREATMENT(.evidence = EVIDENCE_FAMILY_WRITES, .aims_at_weights = false),
                     TREAT_DOUBT);
}

static void a_pointer_is_tried_only_if_unchanged_weights_would_clear_it(void **state) {
    (void)state;
    assert_int_equal(TREATMENT(ON_WEIGHTS), TREAT_TRY);
    assert_int_equal(TREATMENT(.twice = true, ON_WEIGHTS), TREAT_DOUBT);
    assert_int_equal(TREATMENT(.claim = CLAIM_NO_OPERAND, .twice = true, ON_WEIGHTS), TREAT_TRY);
    assert_int_equal(TREATMENT(.cannot_be_tried = true, ON_WEIGHTS), TREAT_DOUBT);
    assert_int_equal(TREATMENT(.aims_at_weights = true), TREAT_DOUBT);
}

static void bytes_that_were_not_compared_clear_no_pointer_that_reaches_them(void **state) {
    (void)state;
    struct witness all[] = {{.first = 0, .end = 60}, {.first = 0, .end = 61}};
    verdict_withhold(all, LENGTH(all), (struct change){60, 70, true});
    assert_int_equal(all[0].verdict, VERDICT_READS);
    assert_int_equal(all[1].verdict, VERDICT_NONE);
}

static struct witness pointer(int slot, uint64_t first, uint64_t end) {
    return (struct witness){.first = first, .end = end, .slot = &slots[slot]};
}

static void the_only_slot_that_reaches_a_change_wrote_it(void **state) {
    (void)state;
    for (int in_weights = 0; in_weights < 2; in_weights++) {
        struct witness all[] = {pointer(0, 0, 40), pointer(1, 40, 90), pointer(1, 50, 90)};
        verdict_blame(all, LENGTH(all), (struct change){80, 90, in_weights});
        assert_int_equal(all[0].verdict, VERDICT_READS);
        assert_int_equal(all[2].verdict, VERDICT_WROTE);
    }
}

static void an_output_behind_the_weights_does_not_condemn_their_reader(void **state) {
    (void)state;
    struct witness all[] = {pointer(0, 0, 100), pointer(1, 65, 100)};
    verdict_blame(all, LENGTH(all), (struct change){60, 70, false});
    assert_int_equal(all[0].verdict, VERDICT_READS);
    assert_int_equal(all[1].verdict, VERDICT_SUSPECTED);
}

static void changed_weights_clear_no_pointer_that_reaches_them(void **state) {
    (void)state;
    struct witness all[] = {pointer(0, 0, 100), pointer(1, 30, 100), pointer(2, 70, 100)};
    verdict_blame(all, LENGTH(all), (struct change){60, 70, true});
    assert_int_equal(all[0].verdict, VERDICT_NONE);
    assert_int_equal(all[1].verdict, VERDICT_SUSPECTED);
    assert_int_equal(all[2].verdict, VERDICT_READS);
}

static void pointers_into_the_changed_bytes_are_equally_suspect(void **state) {
    (void)state;
    struct witness all[] = {pointer(0, 60, 100), pointer(1, 68, 100)};
    verdict_blame(all, LENGTH(all), (struct change){60, 70, true});
    assert_int_equal(all[0].verdict, VERDICT_SUSPECTED);
    assert_int_equal(all[1].verdict, VERDICT_SUSPECTED);
}

static void a_change_below_every_pointer_clears_none_and_a_verdict_never_improves(void **state) {
    (void)state;
    struct witness all[] = {pointer(0, 20, 40), pointer(1, 40, 60)};
    verdict_blame(all, LENGTH(all), (struct change){50, 60, true});
    verdict_blame(all, LENGTH(all), (struct change){0, 10, true});
    assert_int_equal(all[0].verdict, VERDICT_SUSPECTED);
    assert_int_equal(all[1].verdict, VERDICT_WROTE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(evidence_of_a_write_beats_any_of_a_read),
        cmocka_unit_test(a_pointer_is_tried_only_if_unchanged_weights_would_clear_it),
        cmocka_unit_test(bytes_that_were_not_compared_clear_no_pointer_that_reaches_them),
        cmocka_unit_test(the_only_slot_that_reaches_a_change_wrote_it),
        cmocka_unit_test(an_output_behind_the_weights_does_not_condemn_their_reader),
        cmocka_unit_test(changed_weights_clear_no_pointer_that_reaches_them),
        cmocka_unit_test(pointers_into_the_changed_bytes_are_equally_suspect),
        cmocka_unit_test(a_change_below_every_pointer_clears_none_and_a_verdict_never_improves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
