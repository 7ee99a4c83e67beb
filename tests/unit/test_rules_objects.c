#include <stdlib.h>

#include "shim/rules/objects.h"
#include "tests/unit/unit.h"

#define RANGE GIB
#define BLOCK 512

static struct object_table table;

static int empty_table(void **state) {
    *state = calloc(1, objects_storage(RANGE));
    table = objects_in(*state, RANGE);
    return !*state;
}

static int free_table(void **state) {
    free(*state);
    return 0;
}

static void assert_finds(uint64_t offset, struct object expected) {
    const struct object found = objects_find(table, 0, offset);
    assert_int_equal(found.offset, expected.offset);
    assert_int_equal(found.size, expected.size);
}

static void each_byte_belongs_to_its_own_object_or_to_none(void **state) {
    (void)state;
    struct object made[200];
    size_t count = 0;
    for (uint64_t offset = BLOCK, seed = 1; count < LENGTH(made); count++) {
        seed = seed * 6364136223846793005 + 1442695040888963407;
        const uint64_t size = count == 100 ? 300 * MIB : MIB + (seed >> 52) * BLOCK;
        made[count] = (struct object){.offset = offset, .size = size};
        objects_add(table, made[count]);
        offset += size;
    }
    for (size_t i = 0; i < count; i += 3)
        objects_remove(table, made[i].offset);
    assert_finds(0, (struct object){0});
    for (size_t i = 0; i < count; i++) {
        const struct object expected = i % 3 ? made[i] : (struct object){0};
        assert_finds(made[i].offset, expected);
        assert_finds(made[i].offset + made[i].size / 2, expected);
        assert_finds(made[i].offset + made[i].size - 1, expected);
    }
    assert_finds(made[count - 1].offset + made[count - 1].size, (struct object){0});
    assert_finds(RANGE - 1, (struct object){0});
}

static void a_search_stops_at_its_floor(void **state) {
    (void)state;
    objects_add(table, (struct object){.offset = 63 * MIB + BLOCK, .size = MIB});
    assert_int_equal(objects_last(table, 63 * MIB + BLOCK, 200 * MIB).size, MIB);
    assert_int_equal(objects_last(table, 63 * MIB + BLOCK + 1, 200 * MIB).size, 0);
    assert_int_equal(objects_last(table, 64 * MIB, 200 * MIB).size, 0);
    assert_int_equal(objects_last(table, 0, 63 * MIB).size, 0);
}

static void a_mark_is_cleared_only_for_the_object_that_was_seen(void **state) {
    (void)state;
    const struct object first = {3 * MIB - 1, 2 * MIB, true, 0},
                        second = {3 * MIB - 1, MIB, true, 0};
    objects_add(table, first);
    objects_remove(table, first.offset);
    objects_add(table, second);
    objects_clear_mark(table, first);
    assert_true(objects_find(table, 0, second.offset).on_weights);
    objects_clear_mark(table, second);
    assert_false(objects_find(table, 0, second.offset).on_weights);
    assert_finds(second.offset, second);
}

static void a_range_of_bits_is_full_unless_it_has_the_missing_one(void **state) {
    (void)state;
    for (size_t missing = 62; missing < 130; missing++) {
        bitmap_word bits[3] = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
        bitmap_put(bits, missing, false);
        for (size_t first = 60; first < 132; first++)
            for (size_t last = first; last < 132; last++)
                assert_int_equal(bitmap_is_full(bits, first, last),
                                 missing < first || missing > last);
    }
}

int main(void) {
#define WITH_TABLE(test) cmocka_unit_test_setup_teardown(test, empty_table, free_table)
    const struct CMUnitTest tests[] = {
        WITH_TABLE(each_byte_belongs_to_its_own_object_or_to_none),
        WITH_TABLE(a_search_stops_at_its_floor),
        cmocka_unit_test(a_range_of_bits_is_full_unless_it_has_the_missing_one),
        WITH_TABLE(a_mark_is_cleared_only_for_the_object_that_was_seen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
