#include "shim/rules/evidence.h"
#include "tests/unit/unit.h"

#define COPY "_ZN2at6native25multi_tensor_apply_kernelINS0_18TensorListMetadataILi2EEEEvT_"
#define STALE UINT64_C(0x7ffd12345678)

static void only_a_struct_that_was_looked_at_is_known(void **state) {
    (void)state;
    assert_int_equal(tensor_lists_of(COPY, 3144)->length, 64);
    assert_null(tensor_lists_of(COPY, 3152));
    assert_null(tensor_lists_of("_Z5other18TensorListMetadataILi2EE", 3144));
}

static void an_entry_is_in_use_up_to_the_first_size_that_is_none(void **state) {
    (void)state;
    const struct tensor_lists *lists = tensor_lists_of(COPY, 3144);
    const uint64_t words[3144 / 8] = {[128] = 8, 0, 4096, STALE, 8};
    const bool unused[] = {false, true, false, true, true};
    for (size_t list = 0; list < 2; list++)
        for (size_t entry = 0; entry < LENGTH(unused); entry++)
            assert_int_equal(
                tensor_lists_leave_unused(lists, (const char *)words, 64 * list + entry),
                unused[entry]);
    assert_true(tensor_lists_leave_unused(lists, (const char *)words, LENGTH(words) - 1));
    assert_false(tensor_lists_leave_unused(lists, (const char *)words, LENGTH(words)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_struct_that_was_looked_at_is_known),
        cmocka_unit_test(an_entry_is_in_use_up_to_the_first_size_that_is_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
