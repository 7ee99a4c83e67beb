/* The page's state machine, and pages that arrive in pieces. */
#include "tests/unit/unit.h"

#include <string.h>

#include "shim/rules/page.h"

#define PAGE_SIZE 65536

static void only_a_digest_makes_a_page_shareable(void **state) {
    (void)state;
    for (int from = 0; from < PAGE_STATE_COUNT; from++)
        for (int event = 0; event < PAGE_GETS_HOLE; event++) {
            bool awaited = from == PAGE_PARTIAL || from == PAGE_ARRIVING || from == PAGE_CLAIMED ||
                           from == PAGE_UPLOADED;
            assert_int_equal(page_after(from, event) == PAGE_UPLOADED,
                             event == PAGE_GETS_DIGEST && awaited);
        }
}

static void a_second_write_makes_a_page_mutable(void **state) {
    (void)state;
    for (int from = 0; from < PAGE_HOLE; from++) {
        assert_int_equal(page_after(from, PAGE_GETS_WRITE), PAGE_MUTABLE);
        assert_int_equal(page_after(from, PAGE_GETS_UPLOAD),
                         from == PAGE_BLANK ? PAGE_ARRIVING : PAGE_MUTABLE);
        assert_int_equal(page_after(from, PAGE_GETS_PIECE),
                         from == PAGE_BLANK || from == PAGE_PARTIAL ? PAGE_PARTIAL : PAGE_MUTABLE);
    }
}

static void only_a_claim_ends_mutability(void **state) {
    (void)state;
    for (int event = 0; event < PAGE_GETS_HOLE; event++)
        assert_int_equal(page_after(PAGE_MUTABLE, event),
                         event == PAGE_GETS_CLAIM ? PAGE_CLAIMED : PAGE_MUTABLE);
}

static void a_hole_stays_one_until_it_is_part_of_an_allocation_again(void **state) {
    (void)state;
    for (int from = 0; from < PAGE_STATE_COUNT; from++) {
        assert_int_equal(page_after(from, PAGE_GETS_HOLE), PAGE_HOLE);
        assert_int_equal(page_after(from, PAGE_GETS_PART), from >= PAGE_HOLE ? PAGE_BLANK : from);
    }
    for (int event = 0; event < PAGE_GETS_HOLE; event++)
        assert_int_equal(page_after(PAGE_FOREIGN, event), PAGE_FOREIGN);
}

static void one_bit_anywhere_changes_the_facts(void **state) {
    (void)state;
    static char bytes[PAGE_SIZE];
    memset(bytes, 7, sizeof bytes);
    const struct page_facts plain = page_examine(bytes, sizeof bytes, 1);
    assert_true(plain.constant);
    assert_false(digest_equal(plain.digest, page_examine(bytes, sizeof bytes, 2).digest));
    const size_t places[] = {0, 7, 8, PAGE_SIZE / 2, PAGE_SIZE - 1};
    for (size_t i = 0; i < LENGTH(places); i++) {
        bytes[places[i]] ^= 1;
        const struct page_facts changed = page_examine(bytes, sizeof bytes, 1);
        assert_false(changed.constant);
        assert_false(digest_equal(plain.digest, changed.digest));
        bytes[places[i]] ^= 1;
    }
}

static void add(struct pieces *pieces, uint32_t offset, uint32_t size) {
    assert_false(pieces_overlap(pieces, offset, size));
    assert_true(pieces_add(pieces, (struct piece){.offset = offset, .size = size}));
}

static void neighbours_join_in_any_order(void **state) {
    (void)state;
    struct pieces pieces = {0};
    add(&pieces, 200, 100);
    add(&pieces, 0, 100);
    add(&pieces, 400, 100);
    assert_int_equal(pieces.count, 3);
    add(&pieces, 100, 100);
    add(&pieces, 350, 50);
    assert_int_equal(pieces.count, 2);
    assert_int_equal(pieces.bytes, 450);
    assert_true(pieces_overlap(&pieces, 299, 1));
    assert_false(pieces_overlap(&pieces, 300, 50));
    assert_true(pieces_overlap(&pieces, 300, 51));
    assert_false(pieces_overlap(&pieces, 500, 1));
    pieces_finish(&pieces);
}

static void a_page_is_whole_with_gaps_under_4_kib(void **state) {
    (void)state;
    for (uint32_t gap = 4095; gap <= 4096; gap++)
        for (uint32_t place = 0; place < 3; place++) {
            const uint32_t start = place * (PAGE_SIZE - gap) / 2;
            struct pieces pieces = {0};
            if (start)
                add(&pieces, 0, start);
            if (start + gap < PAGE_SIZE)
                add(&pieces, start + gap, PAGE_SIZE - start - gap);
            assert_int_equal(pieces_are_whole(&pieces, PAGE_SIZE), gap < 4096);
            pieces_finish(&pieces);
        }
    assert_false(pieces_are_whole(&(struct pieces){0}, 100));
}

static void the_span_of_gaps_leaves_out_padding(void **state) {
    (void)state;
    struct pieces pieces = {0};
    add(&pieces, 0, 1);
    add(&pieces, 512, 512);
    add(&pieces, 1536, 512);
    assert_int_equal(pieces_span_of_gaps(&pieces, 1024 + 1024).offset, 1024);
    assert_int_equal(pieces_span_of_gaps(&pieces, 2048 + 511).size, 512);
    assert_int_equal(pieces_span_of_gaps(&pieces, 4096).size, 3072);
    pieces_finish(&pieces);
}

static void completing_writes_fills_and_zeroes_gaps(void **state) {
    (void)state;
    char page[16];
    memset(page, 'x', sizeof page);
    struct pieces pieces = {0};
    uint32_t pattern = 0;
    memcpy(&pattern, "abcd", sizeof pattern);
    add(&pieces, 1, 2);
    assert_true(pieces_add(&pieces, (struct piece){6, 5, true, pattern}));
    add(&pieces, 11, 1);
    pieces_complete(&pieces, page, sizeof page);
    assert_memory_equal(page, "\0xx\0\0\0cdabcx\0\0\0\0", sizeof page);
    pieces_finish(&pieces);
}

static void the_number_of_pieces_is_bounded(void **state) {
    (void)state;
    struct pieces pieces = {0};
    for (uint32_t i = 0; i < MOST_PIECES; i++)
        add(&pieces, 2 * i, 1);
    assert_false(pieces_add(&pieces, (struct piece){.offset = 4 * MOST_PIECES, .size = 1}));
    assert_int_equal(pieces.bytes, MOST_PIECES);
    pieces_finish(&pieces);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_digest_makes_a_page_shareable),
        cmocka_unit_test(a_second_write_makes_a_page_mutable),
        cmocka_unit_test(only_a_claim_ends_mutability),
        cmocka_unit_test(a_hole_stays_one_until_it_is_part_of_an_allocation_again),
        cmocka_unit_test(one_bit_anywhere_changes_the_facts),
        cmocka_unit_test(neighbours_join_in_any_order),
        cmocka_unit_test(a_page_is_whole_with_gaps_under_4_kib),
        cmocka_unit_test(the_span_of_gaps_leaves_out_padding),
        cmocka_unit_test(completing_writes_fills_and_zeroes_gaps),
        cmocka_unit_test(the_number_of_pieces_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
