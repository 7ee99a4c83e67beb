// What a module's text declares, and what is refused.
#include "tests/sim/ptx/checks/kernel.h"

#include <string.h>

TEST(parameters_lie_at_their_alignment) {
    struct ptx_module *module;
    assert_int_equal(ptx_module_read(".version 8.0 .file 1 \"a{.entry\" /* .entry no( */\n"
                                     ".entry first(.param .u8 a, .param .u64 .ptr .align 1 b,\n"
                                     "  .param .align 16 .b8 c[20], .param .f32 d) .maxntid 32\n"
                                     "{ { // }\n ret; } }\n"
                                     ".func helper(); .entry second { ret; }",
                                     &module),
                     PTX_READ);
    const struct ptx_entry *first = ptx_module_entries(module), *second = first->next;
    const struct ptx_parameter expected[] = {{0, 1}, {8, 8}, {16, 20}, {36, 4}};
    assert_string_equal(first->name, "first");
    assert_int_equal(first->count, COUNT_OF(expected));
    assert_memory_equal(first->parameters, expected, sizeof expected);
    assert_int_equal(first->size, 40);
    assert_string_equal(second->name, "second");
    assert_int_equal(second->count, 0);
    assert_null(second->next);
    ptx_module_free(module);
}

TEST(other_text_is_no_module) {
    struct ptx_module *module;
    assert_int_equal(ptx_module_read("\177ELF", &module), PTX_IS_NOT_PTX);
    assert_int_equal(ptx_module_read(".version 8.0 .entry k() { ret;", &module), PTX_IS_MALFORMED);
    assert_int_equal(ptx_module_read(".version 8.0 .entry k(.param x) {}", &module),
                     PTX_IS_MALFORMED);
    assert_int_equal(ptx_module_read(".version 8.0 .entry k() {} .entry k() {}", &module),
                     PTX_IS_MALFORMED);
}

#define REFUSAL(code) refusal_of((struct test_kernel){.body = (code)})

TEST(an_unknown_instruction_is_refused_by_name_even_where_nothing_reaches_it) {
    assert_string_equal(REFUSAL("ret; elect.sync %r0|%p0, -1;"), "elect.sync is not implemented");
    assert_string_equal(REFUSAL("frob.u32 %r0, 1;"), "frob.u32 is not implemented");
    assert_string_equal(REFUSAL("label.u32 %r0;"), "label.u32 is not implemented");
}

TEST(an_unknown_modifier_is_never_passed_over) {
    assert_string_equal(REFUSAL("add.sat.s32 %r0, 1, 2;"), "add.sat.s32 is not implemented");
    assert_string_equal(REFUSAL("prmt.b32.f4e %r0, 1, 2, 3;"), "prmt.b32.f4e is not implemented");
    assert_string_equal(REFUSAL("ld.shared::cluster.u32 %r0, [%data];"),
                        "ld.shared::cluster.u32 is not implemented");
    assert_string_equal(REFUSAL("cvt.rn.satfinite.f16.f32 %h0, 1.0;"),
                        "cvt.rn.satfinite.f16.f32 is not implemented");
}

TEST(a_refusal_names_what_is_wrong) {
    assert_non_null(strstr(REFUSAL("mov.u64 %d0, %clock64;"), "%clock64"));
    assert_non_null(strstr(REFUSAL("mov.u32 %r16, 0;"), "%r16"));
    assert_non_null(strstr(REFUSAL("{ inner: } bra inner;"), "inner is not a label"));
    assert_non_null(strstr(REFUSAL("add.u32 %r0, 1;"), "with 2 operands"));
    assert_non_null(strstr(REFUSAL("add.u64 %r0, 1, 2;"), "cannot write to %r0"));
    assert_non_null(strstr(REFUSAL("add.u32 %r0, 1, 2"), "cannot be read at '}'"));
    assert_non_null(
        strstr(refusal_of((struct test_kernel){".func f() { call f; }", "call f;", 1, 1, 0}),
               "recursion"));
    assert_non_null(
        strstr(refusal_of((struct test_kernel){".extern .func free();", "call free;", 1, 1, 0}),
               "free is not implemented"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parameters_lie_at_their_alignment),
        cmocka_unit_test(other_text_is_no_module),
        cmocka_unit_test(an_unknown_instruction_is_refused_by_name_even_where_nothing_reaches_it),
        cmocka_unit_test(an_unknown_modifier_is_never_passed_over),
        cmocka_unit_test(a_refusal_names_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
