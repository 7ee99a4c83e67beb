/* What a settle does with uploaded pages. */
#include "tests/unit/unit.h"

#include "shim/rules/sharing.h"

static void what_the_pool_has_is_always_attached(void **state) {
    (void)state;
    assert_int_equal(
        run_decide((struct run_facts){.in_pool = true, .constant = true, .may_grow = true}),
        RUN_SHARE);
}

static void a_commit_has_to_pass_every_rule(void **state) {
    (void)state;
    struct run_facts facts = {.constant = true, .may_grow = true};
    assert_int_equal(run_decide(facts), RUN_CONSTANT);
    facts.constant = false;
    assert_int_equal(run_decide(facts), RUN_NO_MATCH);
    facts.may_commit = true;
    assert_int_equal(run_decide(facts), RUN_POSTPONE);
    facts.load_is_over = true;
    assert_int_equal(run_decide(facts), RUN_TOO_SMALL);
    facts.worth_committing = true;
    assert_int_equal(run_decide(facts), RUN_SHARE);
}

static void a_run_may_grow_into_unwritten_pages_of_its_cell(void **state) {
    (void)state;
    struct page cell[] = {
        {.state = PAGE_MUTABLE}, {.state = PAGE_UPLOADED}, {.state = PAGE_PARTIAL}};
    assert_true(run_may_grow(cell, 3, 1, 2));
    assert_false(run_may_grow(cell, 2, 1, 2));
    cell[0].state = PAGE_BLANK;
    assert_true(run_may_grow(cell, 2, 1, 2));
    cell[1].was_shared = true;
    assert_false(run_may_grow(cell, 3, 1, 2));
}

static void a_small_burst_in_a_scratch_buffer_is_no_model(void **state) {
    (void)state;
    struct page pages[] = {{.state = PAGE_UPLOADED}, {.state = PAGE_MUTABLE}};
    assert_true(pages_belong_to_model(pages, 1, true));
    assert_false(pages_belong_to_model(pages, 1, false));
    assert_false(pages_belong_to_model(pages, 2, true));
    pages[1].was_shared = true;
    assert_true(pages_belong_to_model(pages, 2, false));
}

static void a_page_is_read_back_only_if_that_can_tell_something(void **state) {
    (void)state;
    struct page page = {.state = PAGE_UPLOADED, .round = 1};
    assert_false(page_needs_read_back(&page, 2, false));
    assert_true(page_needs_read_back(&page, 2, true));
    assert_false(page_needs_read_back(&page, 1, true));
    page.state = PAGE_CLAIMED;
    assert_true(page_needs_read_back(&page, 2, false));
    page.state = PAGE_MUTABLE;
    assert_false(page_needs_read_back(&page, 2, true));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_the_pool_has_is_always_attached),
        cmocka_unit_test(a_commit_has_to_pass_every_rule),
        cmocka_unit_test(a_run_may_grow_into_unwritten_pages_of_its_cell),
        cmocka_unit_test(a_small_burst_in_a_scratch_buffer_is_no_model),
        cmocka_unit_test(a_page_is_read_back_only_if_that_can_tell_something),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
