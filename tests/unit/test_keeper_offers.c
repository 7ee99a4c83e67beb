/* Offers and the marks of faults, through the keeper's requests. */
#include "tests/unit/keeper_bench.h"

static uint64_t offer(struct holder *holder, const char *contents, bool passing) {
    struct message *message = begin_offer(holder, pages(0, (uint32_t)strlen(contents)), contents);
    message->header.kind = REQUEST_OFFER;
    message->body.offer.passing = passing;
    message->descriptor = open("/dev/null", O_RDONLY);
    assert_int_equal(ask(), REPLY_OK);
    return reply.body.extent;
}

static uint32_t count_wanted(struct holder *holder) {
    begin(holder, REQUEST_WANTED);
    assert_int_equal(ask(), REPLY_OK);
    return reply.header.count;
}

static void a_live_owners_offer_is_wanted_and_never_handed_out(void **state) {
    (void)state;
    const uint64_t extent = offer(&anna, "ab", false);
    assert_int_equal(count_wanted(&anna), 0);
    begin_find(&bea, 0, "a?", 0);
    assert_int_equal(find_outcome(), FOUND_OFFERED);
    assert_true(reply.descriptor < 0);
    assert_int_equal(count_wanted(&anna), 1);
    assert_int_equal(reply.items.extents[0], extent);
}

/* As after a keeper's loss: what is committed again was never on offer, so nobody has met it. */
static void a_commit_wants_the_equal_offers_of_others(void **state) {
    (void)state;
    offer(&anna, "ab", false);
    offer(&arno, "cd", false);
    offer(&bea, "ab", false);
    commit(&bea, 0, "ab");
    assert_int_equal(count_wanted(&anna), 1);
    assert_int_equal(count_wanted(&arno), 0);
    assert_int_equal(count_wanted(&bea), 0);
}

static void an_idle_one_goes_to_one_taker(void **state) {
    (void)state;
    release(&anna, offer(&anna, "ab", false));
    begin_find(&bea, 0, "a?", 0);
    assert_int_equal(find_outcome(), FOUND_IDLE);
    close(reply.descriptor);
    begin_find(&arno, 0, "a?", 0);
    assert_int_equal(find_outcome(), FOUND_OFFERED);
    assert_true(digest_equal(reply.body.found.owner, bea.hello.client));
}

static void a_requests_data_goes_with_its_reference(void **state) {
    (void)state;
    const uint64_t extent = offer(&anna, "ab", true);
    release(&anna, extent);
    assert_false(exists(extent));
}

static void an_offer_cannot_replace_itself(void **state) {
    (void)state;
    struct message *message = begin_offer(&anna, pages(0, 1), "a");
    message->header.kind = REQUEST_OFFER;
    message->body.offer.replaces = pool.last_id + 1;
    message->descriptor = open("/dev/null", O_RDONLY);
    assert_int_equal(ask(), REPLY_OK);
    assert_true(exists(reply.body.extent));
}

static void a_mark_is_of_one_model_and_expires(void **state) {
    (void)state;
    assert_true(notes_mark_fault(&pool.notes, &anna.hello, FAULT_ONCE, pool.now));
    assert_int_equal(notes_fault_level(&pool.notes, arno.hello.model), FAULT_ONCE);
    assert_int_equal(notes_fault_level(&pool.notes, bea.hello.model), FAULT_NONE);
    pool.now += FAULT_MARK_LIFE;
    pool_expire(&pool);
    assert_int_equal(notes_fault_level(&pool.notes, arno.hello.model), FAULT_NONE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(a_live_owners_offer_is_wanted_and_never_handed_out),
        POOL_TEST(a_commit_wants_the_equal_offers_of_others),
        POOL_TEST(an_idle_one_goes_to_one_taker),
        POOL_TEST(a_requests_data_goes_with_its_reference),
        POOL_TEST(an_offer_cannot_replace_itself),
        POOL_TEST(a_mark_is_of_one_model_and_expires),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
