/* FIND, COVER and OFFER: what matches, and what never does. */
#include "tests/unit/keeper_bench.h"

#include <malloc.h>

static void an_offer_without_memory_only_asks(void **state) {
    (void)state;
    begin_offer(&anna, pages(0, 2), "ab");
    assert_int_equal(ask(), REPLY_ABSENT);
    uint64_t extent = commit(&anna, 0, "ab");
    assert_int_equal(attach(&bea, 0, "ab"), extent);
    assert_true(reply.descriptor >= 0);
}

static void the_second_of_two_equal_offers_gets_the_first(void **state) {
    (void)state;
    uint64_t extent = commit(&anna, 0, "ab");
    begin_offer(&bea, pages(0, 2), "ab")->descriptor = open("/dev/null", O_RDONLY);
    assert_int_equal(ask(), REPLY_DUPLICATE);
    assert_int_equal(reply.body.extent, extent);
    assert_int_equal(table_count(&pool.extents), 1);
}

static void the_gpu_the_page_size_and_every_page_must_be_equal(void **state) {
    (void)state;
    commit(&anna, 0, "ab");
    struct place others[] = {pages(0, 2), pages(0, 2)};
    others[0].gpu = gpu_b;
    others[1].page_size *= 2;
    for (size_t i = 0; i < LENGTH(others); i++) {
        begin_offer(&bea, others[i], "ab");
        assert_int_equal(ask(), REPLY_ABSENT);
    }
    const char *const contents[] = {"ax", "xb", "ba", "a", "b", "abx", "xab"};
    for (size_t i = 0; i < LENGTH(contents); i++) {
        begin_offer(&bea, pages(0, (uint32_t)strlen(contents[i])), contents[i]);
        assert_int_equal(ask(), REPLY_ABSENT);
    }
}

static void equal_pages_match_at_any_index_of_any_allocation(void **state) {
    (void)state;
    const uint64_t extent = commit(&anna, 0, "abc");
    assert_int_equal(attach(&bea, 37, "abc"), extent);
    begin_find(&bea, 40, "x??b???", 43)->body.find.window.allocation_size++;
    assert_int_equal(ask(), REPLY_OK);
    assert_int_equal(reply.body.found.extent, extent);
    assert_int_equal(reply.body.found.first, 42);
    assert_int_equal(reply.body.found.end, 45);
}

static void a_shifted_extent_must_fit_the_window(void **state) {
    (void)state;
    commit(&anna, 8, "abc");
    const char *const windows[] = {"b???", "??b", "xb?", "?bx"};
    for (size_t i = 0; i < LENGTH(windows); i++) {
        begin_find(&bea, 0, windows[i], (uint32_t)strcspn(windows[i], "b"));
        assert_int_equal(find_outcome(), FOUND_NOTHING);
    }
}

static void a_common_page_finds_the_extent_of_its_own_place(void **state) {
    (void)state;
    commit(&anna, 0, "zabc");
    const uint64_t same_place = commit(&anna, 8, "zd");
    commit(&anna, 16, "zefg");
    begin_find(&bea, 8, "z?????", 8);
    assert_int_equal(ask(), REPLY_OK);
    assert_int_equal(reply.body.found.extent, same_place);
}

static void an_extent_is_forecast_for_each_size_that_it_was_offered_from(void **state) {
    (void)state;
    commit(&anna, 0, "ab");
    struct place larger = pages(0, 2);
    larger.allocation_size++;
    struct holder *const holders[] = {&bea, &arno};
    for (size_t i = 0; i < LENGTH(holders); i++) {
        begin_offer(holders[i], larger, "ab");
        assert_int_equal(ask(), REPLY_DUPLICATE);
    }
    assert_int_equal(
        forecast_predict(&pool, gpu_a, larger.allocation_size, &anna.hello).allocations, 1);
    assert_int_equal(
        forecast_predict(&pool, gpu_a, larger.allocation_size - 1, &anna.hello).allocations, 1);
}

static void find_gives_the_longest_extent_with_its_digests(void **state) {
    (void)state;
    commit(&anna, 1, "bc");
    uint64_t longest = commit(&anna, 0, "abcd");
    commit(&anna, 1, "b");
    begin_find(&bea, 0, "?b????", 1);
    assert_int_equal(ask(), REPLY_OK);
    assert_int_equal(reply.body.found.extent, longest);
    assert_int_equal(reply.body.found.first, 0);
    assert_int_equal(reply.body.found.end, 4);
    assert_int_equal(reply.header.count, 4);
    assert_int_equal(reply.items.digests[3].low, 'd');
    assert_int_equal(usage(&bea, gpu_a).referenced_bytes, 4 * PAGE);
}

static void find_obeys_the_window_the_need_and_each_known_page(void **state) {
    (void)state;
    commit(&anna, 0, "abcd");
    uint64_t shorter = commit(&anna, 1, "bc");
    begin_find(&bea, 1, "b???", 1);
    assert_int_equal(ask(), REPLY_OK);
    assert_int_equal(reply.body.found.extent, shorter);
    begin_find(&bea, 0, "?b?x", 1);
    assert_int_equal(ask(), REPLY_OK);
    assert_int_equal(reply.body.found.extent, shorter);
    begin_find(&bea, 0, "?b?x", 1)->body.find.need_end = 4;
    assert_int_equal(find_outcome(), FOUND_NOTHING);
}

static void a_miss_names_the_nearest_edges(void **state) {
    (void)state;
    commit(&anna, 2, "cde");
    commit(&anna, 4, "efg");
    const uint32_t edges[][2] = {{1, 2}, {2, 4}, {2, 4}, {4, 5}, {5, 7}, {5, 7}, {7, 9}, {7, 9}};
    for (uint32_t anchor = 1; anchor < 9; anchor++) {
        begin_find(&bea, 1, "xxxxxxxx", anchor);
        assert_int_equal(find_outcome(), FOUND_NOTHING);
        assert_int_equal(reply.body.found.first, edges[anchor - 1][0]);
        assert_int_equal(reply.body.found.end, edges[anchor - 1][1]);
    }
}

static void assert_cover(const char *contents, const char *expected) {
    struct message *message = begin(&bea, REQUEST_COVER);
    message->body.cover.place = pages(0, (uint32_t)strlen(contents));
    set_contents(message, contents);
    assert_int_equal(ask(), REPLY_OK);
    char marks[33] = "";
    for (uint32_t i = 0; i < reply.header.count; i++)
        marks[i] = ".[="[reply.items.marks[i]];
    assert_string_equal(marks, expected);
}

static void cover_lays_whole_matches_from_the_left(void **state) {
    (void)state;
    commit(&anna, 0, "a");
    commit(&anna, 0, "abc");
    commit(&anna, 2, "cde");
    commit(&anna, 4, "ef");
    assert_cover("abcdef", "[==.[=");
    assert_cover("axcdef", "[.[==.");
    assert_cover("a?cdef", "[.[==.");
    assert_cover("ab", "[.");
    assert_cover("xxabcefcde", "..[==[=[==");
    assert_int_equal(usage(&bea, gpu_a).referenced_bytes, 0);
}

static void add_without_descriptor(struct place place, const struct digest *digests,
                                   uint64_t origin) {
    assert_non_null(pool_add(&pool, &anna, &(struct offer_request){place, .origin = origin},
                             digests, true, -1));
}

/* A scan would take minutes here, and so meet the time limit. */
static void many_tensors_of_one_size_with_a_page_in_common(void **state) {
    (void)state;
    const uint64_t count = 200000;
    for (uint64_t i = 1; i <= count; i++)
        add_without_descriptor(pages(0, 2), (struct digest[]){{'z', 0}, {i, 1}}, i);
    for (uint64_t i = 1; i <= count; i++) {
        begin_find(&bea, 0, "z?", 0)->items.digests[1] = (struct digest){i, 1};
        assert_int_equal(ask(), REPLY_OK);
        assert_int_equal(reply.body.found.extent, i);
    }
}

static size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void memory_follows_the_size_of_the_pool(void **state) {
    (void)state;
    const size_t before = heap_in_use();
    for (uint32_t first = 0; first < 700 * GIB / PAGE; first += 32) {
        struct digest digests[32];
        for (uint32_t i = 0; i < LENGTH(digests); i++)
            digests[i] = (struct digest){first + i, 1};
        add_without_descriptor((struct place){gpu_a, 700 * GIB, PAGE, first, first + 32}, digests,
                               0);
        if (first * PAGE == 70 * GIB)
            assert_in_range(heap_in_use() - before, 0, 8 * MIB);
    }
    assert_in_range(heap_in_use() - before, 0, 80 * MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(an_offer_without_memory_only_asks),
        POOL_TEST(the_second_of_two_equal_offers_gets_the_first),
        POOL_TEST(the_gpu_the_page_size_and_every_page_must_be_equal),
        POOL_TEST(equal_pages_match_at_any_index_of_any_allocation),
        POOL_TEST(a_shifted_extent_must_fit_the_window),
        POOL_TEST(a_common_page_finds_the_extent_of_its_own_place),
        POOL_TEST(an_extent_is_forecast_for_each_size_that_it_was_offered_from),
        POOL_TEST(find_gives_the_longest_extent_with_its_digests),
        POOL_TEST(find_obeys_the_window_the_need_and_each_known_page),
        POOL_TEST(a_miss_names_the_nearest_edges),
        POOL_TEST(cover_lays_whole_matches_from_the_left),
        POOL_TEST(many_tensors_of_one_size_with_a_page_in_common),
        POOL_TEST(memory_follows_the_size_of_the_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
