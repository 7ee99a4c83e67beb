/* Bad requests, replies that never arrive, and the notes that clients leave. */
#include "tests/unit/keeper_bench.h"

static void places_are_checked(void **state) {
    (void)state;
    const struct place good[] = {{gpu_a, 1, PAGE, 0, 1},
                                 {gpu_a, CELL_SIZE, SMALLEST_PAGE, 0, MAX_ITEMS},
                                 {gpu_a, UINT64_MAX, CELL_SIZE, UINT32_MAX - 1, UINT32_MAX}};
    const struct place bad[] = {{gpu_a, 0, PAGE, 0, 1},
                                {gpu_a, PAGE, PAGE, 0, 2},
                                {gpu_a, GIB, 0, 0, 1},
                                {gpu_a, GIB, 3 * MIB, 0, 1},
                                {gpu_a, GIB, 4096, 0, 1},
                                {gpu_a, GIB, 2 * CELL_SIZE, 0, 1},
                                pages(3, 3),
                                pages(4, 3),
                                {gpu_a, GIB, SMALLEST_PAGE, 0, MAX_ITEMS + 1}};
    for (size_t i = 0; i < LENGTH(good); i++)
        assert_true(place_is_valid(&good[i]));
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_false(place_is_valid(&bad[i]));
}

static void requests_that_contradict_themselves_are_refused(void **state) {
    (void)state;
    begin_offer(&anna, pages(0, 2), "a");
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin_offer(&anna, pages(0, 2), "a?");
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin_find(&anna, 4, "a?", 5);
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin_find(&anna, 4, "ab", 3);
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin_find(&anna, 4, "ab", 6);
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin_find(&anna, 4, "ab", 4)->body.find.anchor = (UINT64_C(1) << 32) + 4;
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin(&anna, REQUEST_COVER)->body.cover.place = pages(0, 1);
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin(&anna, REQUEST_HELLO);
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin(&anna, REQUEST_PING)->header.status = 1;
    assert_int_equal(ask(), REPLY_MALFORMED);
}

static void a_hello_is_checked(void **state) {
    (void)state;
    struct hello_request hello = {.linger = FOREVER};
    assert_true(request_hello_is_valid(&hello));
    assert_false(request_hello_is_valid(&(struct hello_request){.linger = -1}));
    memset(hello.label, 'x', sizeof hello.label);
    assert_false(request_hello_is_valid(&hello));
}

static void a_command_gets_no_reference(void **state) {
    (void)state;
    commit(&anna, 0, "a");
    begin_find(&bea, 0, "a", 0);
    request.from_command = true;
    assert_int_equal(ask(), REPLY_MALFORMED);
    begin_offer(&bea, pages(0, 1), "a");
    request.from_command = true;
    assert_int_equal(ask(), REPLY_MALFORMED);
}

static void without_a_free_descriptor_only_new_extents_are_refused(void **state) {
    (void)state;
    commit(&anna, 0, "a");
    begin_offer(&bea, pages(0, 1), "b");
    request.descriptor_lost = true;
    assert_int_equal(ask(), REPLY_EXHAUSTED);
    begin_offer(&bea, pages(0, 1), "a");
    request.descriptor_lost = true;
    assert_int_equal(ask(), REPLY_DUPLICATE);
}

static void what_an_undelivered_reply_gave_is_taken_back(void **state) {
    (void)state;
    uint64_t extent = commit(&anna, 0, "a");
    request_take_back(&pool, request.holder, request.grant);
    assert_false(exists(extent));
    extent = commit(&anna, 0, "a");
    attach(&bea, 0, "a");
    request_take_back(&pool, request.holder, request.grant);
    begin_find(&bea, 0, "a", 0);
    assert_int_equal(ask(), REPLY_OK);
    request_take_back(&pool, request.holder, request.grant);
    assert_int_equal(usage(&bea, gpu_a).referenced_bytes, 0);
    assert_true(exists(extent));
}

static uint64_t writers_noted(void) {
    begin(&anna, REQUEST_PING);
    assert_int_equal(ask(), REPLY_OK);
    return reply.body.pong.writers_noted;
}

static void everybody_hears_once_of_a_slot_that_writes(void **state) {
    (void)state;
    const uint16_t words[] = {3, 3 | SLOT_WRITES, 3 | SLOT_WRITES};
    for (size_t i = 0; i < LENGTH(words); i++) {
        notes_trust(&pool.notes, (struct digest){7, 7}, &words[i], 1);
        assert_int_equal(writers_noted(), i > 0);
    }
}

static void a_backup_whose_reply_never_arrived_is_let_go(void **state) {
    (void)state;
    begin(&anna, REQUEST_BACKUP);
    request.message.body.backup.contents = (struct digest){7, 7};
    request.message.descriptor = open("/dev/null", O_RDONLY);
    assert_int_equal(ask(), REPLY_OK);
    assert_int_equal(table_count(&pool.backups), 1);
    request_take_back(&pool, &anna, request.grant);
    assert_int_equal(table_count(&pool.backups), 0);
}

static void trusted_slots_add_up_for_each_kernel(void **state) {
    (void)state;
    const uint16_t rounds[][2] = {{9, 2}, {2, MAX_ARGUMENT_WORDS - 1}, {UINT16_MAX, 9}};
    for (size_t i = 0; i < LENGTH(rounds); i++) {
        struct message *message = begin(&anna, REQUEST_TRUST);
        message->body.kernel = (struct digest){1, 0};
        message->header.count = 2;
        memcpy(message->items.words, rounds[i], sizeof rounds[i]);
        assert_int_equal(ask(), REPLY_OK);
    }
    begin(&bea, REQUEST_TRUSTED)->body.kernel = (struct digest){1, 0};
    ask();
    const uint16_t expected[] = {2, 9, MAX_ARGUMENT_WORDS - 1};
    assert_int_equal(reply.header.count, LENGTH(expected));
    assert_memory_equal(reply.items.words, expected, sizeof expected);
    begin(&bea, REQUEST_TRUSTED)->body.kernel = (struct digest){2, 0};
    ask();
    assert_int_equal(reply.header.count, 0);
}

static void the_oldest_file_facts_make_room(void **state) {
    (void)state;
    for (uint64_t range = 'a'; range <= 'a' + MAX_FILE_FACTS; range++) {
        struct message *message = begin(&anna, REQUEST_REMEMBER);
        message->header.count = 1;
        message->items.facts[0] = (struct file_fact){{range, 0}, {range, 7}};
        ask();
    }
    assert_int_equal(table_count(&pool.notes.facts), MAX_FILE_FACTS);
    set_contents(begin(&bea, REQUEST_RECALL), "ab");
    ask();
    assert_int_equal(reply.header.count, 2);
    assert_false(digest_known(reply.items.digests[0]));
    assert_true(digest_equal(reply.items.digests[1], (struct digest){'b', 7}));
}

static uint32_t random_below(uint32_t limit) {
    static uint64_t calls;
    calls++;
    return (uint32_t)(digest_bytes(&calls, sizeof calls, 0).low % limit);
}

static void ask_at_random(struct holder *holder) {
    char contents[4] = "";
    for (uint32_t i = 0, count = 1 + random_below(3); i < count; i++)
        contents[i] = "aab?"[random_below(4)];
    uint32_t first = 29 + random_below(5), kind = random_below(REQUEST_LIST_MODELS + 8);
    if (kind == REQUEST_FIND) {
        begin_find(holder, first, contents, first + random_below(3));
    } else if (kind == REQUEST_COMMIT || kind > REQUEST_LIST_MODELS) {
        begin_offer(holder, pages(first, first + (uint32_t)strlen(contents)), contents)
            ->descriptor = open("/dev/null", O_RDONLY);
    } else {
        struct message *message = begin(holder, kind);
        message->header.count = 1;
        message->items.extents[0] = pool.last_id - random_below(8);
        if (kind == REQUEST_EVICT)
            message->body.evict.bytes = random_below(4 * PAGE);
        if (kind == REQUEST_PREDICT)
            message->body.predict = (struct predict_request){gpu_a, 4 * CELL_SIZE, 0};
    }
    ask();
}

static void the_totals_stay_true_under_random_requests(void **state) {
    (void)state;
    struct holder *holders[] = {&anna, &arno, &bea};
    arno.hello.linger = 0;
    bea.hello.linger = 50;
    pool.max_idle = 12 * PAGE;
    for (pool.now = 0; pool.now < 50000; pool.now++) {
        ask_at_random(holders[random_below(3)]);
        if (random_below(40) == 0)
            restart(holders[random_below(3)]);
        pool_expire(&pool);
        struct gpu_listing counted = {0}, listed = {0};
        for (struct extent *each = table_first(&pool.extents); each; each = table_next(each)) {
            counted.gpu = gpu_a;
            counted.extents++;
            counted.pool_bytes += each->bytes;
            counted.idle_bytes += each->references ? 0 : each->bytes;
            counted.saved_bytes += excess(each->references, 1) * each->bytes;
        }
        pool_list_gpus(&pool, 0, &listed, 1);
        assert_memory_equal(&listed, &counted, sizeof listed);
        assert_in_range(listed.idle_bytes, 0, pool.max_idle);
    }
    assert_true(pool.last_id > 1000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(places_are_checked),
        POOL_TEST(requests_that_contradict_themselves_are_refused),
        POOL_TEST(a_hello_is_checked),
        POOL_TEST(a_command_gets_no_reference),
        POOL_TEST(without_a_free_descriptor_only_new_extents_are_refused),
        POOL_TEST(what_an_undelivered_reply_gave_is_taken_back),
        POOL_TEST(everybody_hears_once_of_a_slot_that_writes),
        POOL_TEST(a_backup_whose_reply_never_arrived_is_let_go),
        POOL_TEST(trusted_slots_add_up_for_each_kernel),
        POOL_TEST(the_oldest_file_facts_make_room),
        POOL_TEST(the_totals_stay_true_under_random_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
