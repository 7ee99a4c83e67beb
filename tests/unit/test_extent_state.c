/* The life of an extent. */
#include "tests/unit/unit.h"

#include "shim/rules/page.h"

static void an_upload_is_sealed_before_it_is_committed(void **state) {
    (void)state;
    assert_int_equal(extent_after(EXTENT_PRIVATE, EXTENT_GETS_COMMIT), EXTENT_FORBIDDEN);
    assert_int_equal(extent_after(EXTENT_PRIVATE, EXTENT_GETS_SEAL), EXTENT_SEALED);
    assert_int_equal(extent_after(EXTENT_SEALED, EXTENT_GETS_COMMIT), EXTENT_SHARED);
}

static void a_shared_extent_becomes_writable_only_after_it_is_withdrawn(void **state) {
    (void)state;
    for (enum extent_event event = 0; event < EXTENT_EVENT_COUNT; event++) {
        const enum extent_state after = extent_after(EXTENT_SHARED, event);
        assert_int_not_equal(after, EXTENT_PRIVATE);
        assert_int_equal(after == EXTENT_SEALED, event == EXTENT_GETS_WITHDRAW);
    }
    assert_int_equal(extent_after(EXTENT_SEALED, EXTENT_GETS_UNSEAL), EXTENT_PRIVATE);
}

static void only_a_loan_makes_a_mapped_extent_held_again(void **state) {
    (void)state;
    assert_int_equal(extent_after(EXTENT_HELD, EXTENT_GETS_ATTACH), EXTENT_SHARED);
    assert_int_equal(extent_after(EXTENT_HELD, EXTENT_GETS_TAKE), EXTENT_PRIVATE);
    for (enum extent_state before = 0; before < EXTENT_STATE_COUNT; before++)
        for (enum extent_event event = 0; event < EXTENT_EVENT_COUNT; event++)
            assert_int_equal(extent_after(before, event) == EXTENT_HELD,
                             before == EXTENT_SHARED && event == EXTENT_GETS_LOAN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_upload_is_sealed_before_it_is_committed),
        cmocka_unit_test(a_shared_extent_becomes_writable_only_after_it_is_withdrawn),
        cmocka_unit_test(only_a_loan_makes_a_mapped_extent_held_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
