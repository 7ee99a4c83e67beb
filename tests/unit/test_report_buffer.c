/* `report` judges a page's writes as the library does. */
#include "tests/unit/unit.h"

#include "shim/cli/report/buffer.h"

#define PAGE (2 * MIB)

/* The fate of the first page, after one upload from its start and a second from `offset` on. */
static enum fate after_two_uploads(uint64_t first_size, uint64_t offset) {
    uint64_t bytes[FATE_COUNT] = {0}, footprint = 0;
    struct buffer buffer;
    buffer_init(&buffer, 4 * PAGE, PAGE, bytes, &footprint);
    buffer_write(&buffer, 0, first_size, WRITE_UPLOAD);
    buffer_write(&buffer, offset, PAGE, WRITE_UPLOAD);
    buffer_end_burst(&buffer);
    const enum fate fate = buffer.fates[0];
    buffer_finish(&buffer);
    assert_int_equal(footprint, 0);
    return fate;
}

static void a_tensor_may_start_in_the_last_bytes_of_a_page(void **state) {
    (void)state;
    assert_int_equal(after_two_uploads(PAGE - 512, PAGE - 256), FATE_SHAREABLE);
}

static void bytes_that_are_written_twice_spoil_their_page(void **state) {
    (void)state;
    assert_int_equal(after_two_uploads(PAGE - 512, PAGE - 513), FATE_REWRITTEN);
    assert_int_equal(after_two_uploads(PAGE, PAGE - 256), FATE_REWRITTEN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tensor_may_start_in_the_last_bytes_of_a_page),
        cmocka_unit_test(bytes_that_are_written_twice_spoil_their_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
