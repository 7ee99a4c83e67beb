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
    facts.in_model = true;
    assert_int_equal(run_decide(facts), RUN_OFFER);
    facts.wanted = true;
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

static void a_few_inputs_are_no_model(void **state) {
    (void)state;
    const struct page loaded = {.origin = ORIGIN_LOADED}, sent = {.origin = ORIGIN_SENT};
    assert_false(page_belongs_to_model(&loaded, false,
                                       (struct uploads){.loaded_bytes = SMALLEST_BURST - 1}));
    assert_true(
        page_belongs_to_model(&loaded, false, (struct uploads){.loaded_bytes = SMALLEST_BURST}));
    struct uploads uploads = {GIB, .tensor_bytes = GIB, .tensors = MOST_LARGE_INPUTS,
                              .finds_weights = true};
    assert_false(page_belongs_to_model(&sent, true, uploads));
    uploads.tensors++;
    assert_true(page_belongs_to_model(&sent, true, uploads));
    assert_true(page_belongs_to_model(&(struct page){.origin = ORIGIN_DECLARED}, true,
                                      (struct uploads){0}));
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
        cmocka_unit_test(a_few_inputs_are_no_model),
        cmocka_unit_test(a_page_is_read_back_only_if_that_can_tell_something),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
