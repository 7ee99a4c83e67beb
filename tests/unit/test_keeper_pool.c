/* References, lingering, eviction, predictions and readiness. */
#include "tests/unit/keeper_bench.h"

static struct gpu_listing totals(void) {
    struct gpu_listing row = {0};
    pool_list_gpus(&pool, 0, &row, 1);
    return row;
}

static void pass_time(int64_t time) {
    pool.now += time;
    pool_expire(&pool);
}

static uint64_t commit_on_b(struct holder *holder) {
    struct place place = pages(0, 1);
    place.gpu = gpu_b;
    return commit_from(holder, place, "a", 0);
}

static struct evict_reply evict(struct gpu_id gpu, struct digest model, uint64_t bytes) {
    begin(&bea, REQUEST_EVICT)->body.evict = (struct evict_request){gpu, model, .bytes = bytes};
    assert_int_equal(ask(), REPLY_OK);
    return reply.body.evicted;
}

static bool withdraw(struct holder *holder, uint64_t extent, bool polite) {
    struct message *message = begin(holder, REQUEST_WITHDRAW);
    message->body.polite = polite;
    message->header.count = 1;
    message->items.extents[0] = extent;
    assert_int_equal(ask(), REPLY_OK);
    assert_int_equal(reply.header.count, 1);
    return reply.items.marks[0];
}

static uint64_t predict(struct holder *holder, uint64_t known) {
    begin(holder, REQUEST_PREDICT)->body.predict =
        (struct predict_request){gpu_a, pages(0, 1).allocation_size, known};
    assert_int_equal(ask(), REPLY_OK);
    return reply.body.prediction.allocations;
}

static void declare_ready(struct holder *holder) {
    begin(holder, REQUEST_READY);
    assert_int_equal(ask(), REPLY_OK);
}

static void references_are_counted_one_by_one(void **state) {
    (void)state;
    uint64_t extent = commit(&anna, 0, "ab");
    attach(&anna, 0, "ab");
    attach(&bea, 0, "ab");
    assert_int_equal(totals().saved_bytes, 4 * PAGE);
    release(&arno, extent);
    release(&anna, extent + 1);
    release(&anna, extent);
    assert_int_equal(totals().saved_bytes, 2 * PAGE);
    release(&anna, extent);
    release(&anna, extent);
    assert_int_equal(totals().saved_bytes, 0);
    assert_int_equal(totals().idle_bytes, 0);
    release(&bea, extent);
    assert_int_equal(totals().idle_bytes, 2 * PAGE);
}

static void an_extent_lingers_for_its_committers_time_and_is_then_closed(void **state) {
    (void)state;
    bea.hello.linger = INT64_MAX;
    uint64_t extent = commit(&anna, 0, "a"), lasting = commit(&bea, 1, "b");
    attach(&bea, 0, "a");
    int descriptor = reply.descriptor;
    restart(&anna);
    pass_time(2 * LINGER);
    restart(&bea);
    pass_time(LINGER - 1);
    assert_true(exists(extent));
    pass_time(1);
    assert_false(exists(extent));
    assert_int_equal(fcntl(descriptor, F_GETFD), -1);
    pass_time(FOREVER / 2);
    assert_true(exists(lasting));
}

static void a_large_model_is_closed_in_turns_with_requests(void **state) {
    (void)state;
    int descriptors[2 * MOST_CLOSES_AT_ONCE + 1];
    for (uint32_t page = 0; page < LENGTH(descriptors); page++) {
        const uint64_t id = commit(&anna, page, (char[]){(char)('A' + page), 0});
        const struct extent *extent = table_find(&pool.extents, &id, sizeof id);
        descriptors[page] = extent->descriptor;
    }
    restart(&anna);
    pool_evict(&pool, NULL, &(struct evict_request){.bytes = UINT64_MAX});
    assert_int_equal(table_count(&pool.extents), 0);
    for (size_t turn = 1; turn <= 3; turn++) {
        size_t closed = 0;
        for (size_t i = 0; i < LENGTH(descriptors); i++)
            closed += fcntl(descriptors[i], F_GETFD) < 0;
        assert_int_equal(closed, MIN(turn * MOST_CLOSES_AT_ONCE, LENGTH(descriptors)));
        pool_close_waiting(&pool);
    }
}

static void a_new_user_stops_the_clock(void **state) {
    (void)state;
    uint64_t extent = commit(&anna, 0, "a");
    release(&anna, extent);
    pass_time(LINGER - 1);
    attach(&bea, 0, "a");
    pass_time(LINGER);
    release(&bea, extent);
    pass_time(LINGER - 1);
    assert_true(exists(extent));
}

static void without_linger_it_goes_at_once(void **state) {
    (void)state;
    anna.hello.linger = 0;
    uint64_t extent = commit(&anna, 0, "a");
    release(&anna, extent);
    assert_false(exists(extent));
}

static void eviction_takes_the_longest_idle_and_never_a_held_one(void **state) {
    (void)state;
    uint64_t held = commit(&anna, 0, "a"), newer = commit(&anna, 1, "b");
    uint64_t older = commit(&anna, 2, "cd"), elsewhere = commit_on_b(&anna);
    release(&anna, elsewhere);
    release(&anna, older);
    release(&anna, newer);
    assert_int_equal(evict(gpu_a, (struct digest){0}, 0).extents, 0);
    assert_int_equal(evict(gpu_a, (struct digest){0}, 1).bytes, 2 * PAGE);
    assert_true(!exists(older) && exists(newer) && exists(elsewhere));
    assert_int_equal(evict((struct gpu_id){0}, (struct digest){0}, UINT64_MAX).extents, 2);
    assert_true(exists(held));
}

static void eviction_by_model_takes_what_any_of_its_clients_held(void **state) {
    (void)state;
    uint64_t own = commit(&anna, 0, "a"), common = commit(&anna, 1, "b");
    attach(&bea, 1, "b");
    restart(&anna);
    restart(&bea);
    evict(gpu_a, bea.hello.model, UINT64_MAX);
    assert_true(exists(own) && !exists(common));
}

static void the_idle_limit_holds_for_each_gpu(void **state) {
    (void)state;
    pool.max_idle = 2 * PAGE;
    uint64_t elsewhere = commit_on_b(&anna), first = commit(&anna, 0, "a");
    uint64_t second = commit(&anna, 1, "b"), third = commit(&anna, 2, "c");
    restart(&anna);
    assert_true(exists(elsewhere) && !exists(first) && exists(second) && exists(third));
}

static void only_the_one_reference_of_all_can_withdraw(void **state) {
    (void)state;
    uint64_t extent = commit(&anna, 0, "a");
    assert_false(withdraw(&bea, extent, false));
    attach(&bea, 0, "a");
    assert_false(withdraw(&anna, extent, false));
    restart(&bea);
    attach(&anna, 0, "a");
    assert_false(withdraw(&anna, extent, false));
    release(&anna, extent);
    assert_true(withdraw(&anna, extent, false));
    assert_false(exists(extent));
}

static void a_polite_withdrawal_yields_to_a_client_that_expects(void **state) {
    (void)state;
    uint64_t first = commit(&anna, 0, "a"), second = commit(&anna, 1, "b");
    uint64_t third = commit(&anna, 2, "c");
    predict(&anna, 0);
    predict(&bea, 1);
    assert_true(withdraw(&anna, first, true));
    predict(&bea, 0);
    assert_false(withdraw(&anna, second, true));
    assert_true(withdraw(&anna, second, false));
    begin(&bea, REQUEST_PING)->body.expecting = 1;
    ask();
    assert_false(withdraw(&anna, third, true));
    begin(&bea, REQUEST_PING);
    ask();
    assert_true(withdraw(&anna, third, true));
}

static void predictions_count_allocations_and_not_extents(void **state) {
    (void)state;
    assert_int_equal(predict(&bea, 0), 0);
    commit_from(&anna, pages(0, 1), "a", 7);
    commit_from(&anna, pages(1, 2), "b", 7);
    assert_int_equal(predict(&bea, 0), 1);
    uint64_t extent = commit_from(&anna, pages(0, 1), "c", 8);
    commit_from(&arno, pages(0, 1), "d", 7);
    assert_int_equal(predict(&bea, 0), 3);
    withdraw(&anna, extent, false);
    assert_int_equal(predict(&bea, 0), 2);
}

static void usage_counts_each_extent_once(void **state) {
    (void)state;
    commit(&anna, 0, "a");
    commit(&anna, 1, "bc");
    attach(&arno, 0, "a");
    attach(&arno, 0, "a");
    commit(&bea, 8, "wxyz");
    release(&anna, commit(&anna, 16, "12345678"));
    struct usage_reply seen = usage(&arno, gpu_a);
    assert_int_equal(seen.referenced_bytes, PAGE);
    assert_int_equal(seen.own_model_bytes, 2 * PAGE);
    assert_int_equal(seen.idle_bytes, 8 * PAGE);
    assert_int_equal(seen.since_death, FOREVER);
    assert_int_equal(usage(&arno, gpu_b).own_model_bytes, 0);
    restart(&anna);
    pass_time(5);
    seen = usage(&arno, gpu_a);
    assert_int_equal(seen.own_model_bytes, 0);
    assert_int_equal(seen.idle_bytes, 10 * PAGE);
    assert_int_equal(seen.since_death, 5);
}

static void a_model_is_ready_until_one_of_its_extents_leaves_any_gpu(void **state) {
    (void)state;
    commit(&anna, 0, "a");
    uint64_t elsewhere = commit_on_b(&anna), stray = commit(&arno, 1, "b");
    assert_false(usage(&arno, gpu_a).model_ready);
    declare_ready(&anna);
    assert_false(usage(&bea, gpu_a).model_ready);
    withdraw(&arno, stray, false);
    assert_true(usage(&arno, gpu_a).model_ready && usage(&arno, gpu_b).model_ready);
    withdraw(&anna, elsewhere, false);
    assert_false(usage(&arno, gpu_a).model_ready);
    declare_ready(&anna);
    restart(&anna);
    assert_true(usage(&arno, gpu_a).model_ready);
}

static void listings_come_in_pages(void **state) {
    (void)state;
    const uint32_t per_reply = LENGTH(reply.items.models);
    commit(&anna, 0, "ab");
    for (uint64_t model = 10; model < 10 + per_reply; model++) {
        struct holder holder = holder_of(model, model);
        pool_add_holder(&pool, &holder);
        attach(&holder, 0, "ab");
        pool_drop_holder(&pool, &holder);
    }
    attach(&arno, 0, "ab");
    begin(&bea, REQUEST_LIST_MODELS);
    ask();
    assert_int_equal(reply.header.count, per_reply);
    assert_string_equal(reply.items.models[0].label, "model 1");
    assert_int_equal(reply.items.models[0].bytes, 2 * PAGE);
    assert_int_equal(reply.items.models[0].saved_bytes, 2 * PAGE);
    begin(&bea, REQUEST_LIST_MODELS)->body.skip = per_reply;
    ask();
    assert_int_equal(reply.header.count, 1);
    assert_int_equal(reply.items.models[0].model.low, 9 + per_reply);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(references_are_counted_one_by_one),
        POOL_TEST(an_extent_lingers_for_its_committers_time_and_is_then_closed),
        POOL_TEST(a_large_model_is_closed_in_turns_with_requests),
        POOL_TEST(a_new_user_stops_the_clock),
        POOL_TEST(without_linger_it_goes_at_once),
        POOL_TEST(eviction_takes_the_longest_idle_and_never_a_held_one),
        POOL_TEST(eviction_by_model_takes_what_any_of_its_clients_held),
        POOL_TEST(the_idle_limit_holds_for_each_gpu),
        POOL_TEST(only_the_one_reference_of_all_can_withdraw),
        POOL_TEST(a_polite_withdrawal_yields_to_a_client_that_expects),
        POOL_TEST(predictions_count_allocations_and_not_extents),
        POOL_TEST(usage_counts_each_extent_once),
        POOL_TEST(a_model_is_ready_until_one_of_its_extents_leaves_any_gpu),
        POOL_TEST(listings_come_in_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
