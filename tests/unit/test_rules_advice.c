// What counts as weights, and when a remedy is given.
#include "tests/unit/unit.h"

#include <string.h>

#include "shim/rules/advice.h"

static bool advises(const struct holdings *holdings, enum reason reason, const char *words) {
    const char *advice = advice_on_reason(holdings, reason);
    return advice && strstr(advice, words);
}

static void caches_and_unused_space_are_no_weights(void **state) {
    (void)state;
    const struct holdings holdings = {
        .pooled = GIB,
        .sent = GIB,
        .unshared = {[REASON_NOT_UPLOADED] = GIB, [REASON_REWRITTEN] = GIB, [REASON_UNUSED] = GIB}};
    assert_int_equal(holdings_private_weights(&holdings), 0);
    for (int reason = 0; reason < REASON_COUNT; reason++)
        assert_null(advice_on_reason(&holdings, reason));
}

static void uploads_that_are_gone_point_to_kernels(void **state) {
    (void)state;
    struct holdings holdings = {.sent = 2 * GIB, .unshared = {[REASON_NOT_UPLOADED] = GIB}};
    assert_true(advises(&holdings, REASON_NOT_UPLOADED, "mark_weights"));
    assert_false(advises(&holdings, REASON_NOT_UPLOADED, "FIND"));
    holdings.has_tensors = true;
    assert_true(advises(&holdings, REASON_NOT_UPLOADED, "FIND=auto"));
    holdings.finds_weights = true;
    assert_true(advises(&holdings, REASON_NOT_UPLOADED, "a few requests"));
}

static void a_few_uploaded_inputs_do_not_hide_what_kernels_made(void **state) {
    (void)state;
    const struct holdings holdings = {
        .sent = KIB, .unshared = {[REASON_NOT_UPLOADED] = GIB, [REASON_SMALL_ALLOCATION] = KIB}};
    assert_true(advises(&holdings, REASON_NOT_UPLOADED, "mark_weights"));
}

static void managed_memory_counts_without_an_upload(void **state) {
    (void)state;
    struct holdings holdings = {.unshared = {[REASON_MANAGED] = GIB}};
    assert_int_equal(holdings_private_weights(&holdings), GIB);
    assert_true(advises(&holdings, REASON_MANAGED, "llama.cpp"));
    holdings.has_tensors = true;
    assert_false(advises(&holdings, REASON_MANAGED, "llama.cpp"));
}

static void a_commit_is_advised_only_for_what_copies_wrote(void **state) {
    (void)state;
    struct holdings holdings = {.sent = GIB, .unshared = {[REASON_REWRITTEN] = GIB}};
    assert_null(advice_on_reason(&holdings, REASON_REWRITTEN));
    holdings.copied = GIB;
    assert_true(advises(&holdings, REASON_REWRITTEN, "weightpool commit"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(caches_and_unused_space_are_no_weights),
        cmocka_unit_test(uploads_that_are_gone_point_to_kernels),
        cmocka_unit_test(a_few_uploaded_inputs_do_not_hide_what_kernels_made),
        cmocka_unit_test(managed_memory_counts_without_an_upload),
        cmocka_unit_test(a_commit_is_advised_only_for_what_copies_wrote),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
