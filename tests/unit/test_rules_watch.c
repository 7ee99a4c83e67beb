#include "shim/rules/verdict.h"
#include "shim/rules/watch.h"
#include "tests/unit/unit.h"

static struct watch listened(void) {
    return watch_after((struct watch){0}, WATCH_LISTENING_BEGINS);
}

/* Reads it and gives it each look that it wants. Returns the periods that this took. */
static unsigned confirm(struct watch *watch) {
    unsigned periods = 0;
    for (; watch->stage != WATCH_CONFIRMED && periods < 100; periods++)
        *watch = watch_after(watch_after(*watch, WATCH_IS_READ), WATCH_PASSES_LOOK);
    return periods;
}

static void each_write_doubles_the_reads_between_looks_until_it_is_a_buffer(void **state) {
    (void)state;
    struct watch watch = listened();
    const unsigned expected[] = {1 + 2, 1 + 4, 1 + 8, 100};
    for (size_t writes = 0; writes < LENGTH(expected); writes++) {
        assert_int_equal(confirm(&watch), expected[writes]);
        watch = watch_after(watch, WATCH_IS_TOUCHED);
    }
    assert_int_equal(watch_after(watch, WATCH_LOSES_WEIGHTS).stage, WATCH_BUFFER);
}

static void nothing_is_confirmed_without_reads_or_across_a_time_of_not_listening(void **state) {
    (void)state;
    assert_false(watch_wants_look(listened()));
    struct watch watch = watch_after(watch_after(listened(), WATCH_IS_READ), WATCH_PASSES_LOOK);
    assert_int_equal(watch_after(watch, WATCH_PASSES_LOOK).stage, WATCH_LOOKED);
    assert_int_equal(watch_after(watch, WATCH_CHANGED_UNSEEN).stage, WATCH_BUFFER);
    watch = watch_after(watch_after(watch, WATCH_IS_READ), WATCH_LISTENING_ENDS);
    assert_false(watch_was_read(watch_after(watch, WATCH_IS_READ)));
    watch = watch_after(watch, WATCH_LISTENING_BEGINS);
    assert_int_equal(confirm(&watch), 3);
}

static void only_a_trusted_pointer_that_is_not_stale_counts_as_a_read(void **state) {
    (void)state;
    assert_int_equal(verdict_use(EVIDENCE_CONST, CLAIM_NONE, FIRST_USE_UNCLEAR, false), USE_READS);
    assert_int_equal(verdict_use(EVIDENCE_NONE, CLAIM_READS, FIRST_USE_UNCLEAR, false), USE_READS);
    assert_int_equal(verdict_use(EVIDENCE_FAMILY_UNUSED, CLAIM_NONE, FIRST_USE_UNCLEAR, false),
                     USE_UNCLEAR);
    assert_int_equal(verdict_use(EVIDENCE_NONE, CLAIM_NONE, FIRST_USE_UNCLEAR, true), USE_UNCLEAR);
    assert_int_equal(verdict_use(EVIDENCE_NONE, CLAIM_NONE, FIRST_USE_UNCLEAR, false),
                     USE_MAY_WRITE);
    assert_int_equal(verdict_use(EVIDENCE_NONE, CLAIM_NONE, FIRST_USE_READ, false), USE_READS);
    assert_int_equal(verdict_use(EVIDENCE_NONE, CLAIM_NO_OPERAND, FIRST_USE_UNCLEAR, false),
                     USE_UNCLEAR);
    assert_int_equal(verdict_use(EVIDENCE_CONST, CLAIM_WRITES, FIRST_USE_UNCLEAR, true),
                     USE_MAY_WRITE);
    assert_int_equal(verdict_use(EVIDENCE_POOL_WRITES, CLAIM_READS, FIRST_USE_UNCLEAR, true),
                     USE_MAY_WRITE);
}

/* It always has new tensors, and each time they cost all that they can and turn out to be none. */
static void a_server_that_never_stops_making_tensors_pays_no_more_than_its_share(void **state) {
    (void)state;
    const struct looking_work periods[] = {{.launches = 200},
                                           {.launches = 200000},
                                           {.launches = 200000, .seconds = 0.04},
                                           {.launches = 200000, .seconds = 0.9}};
    for (size_t i = 0; i < LENGTH(periods); i++) {
        int64_t rests_until = 0, now = QUIET_TIME;
        uint64_t nanoseconds = 0;
        for (int round = 0; round < 100; round++) {
            for (int period = 0; period < FRUITLESS_PERIODS; period++, now += QUIET_TIME) {
                rests_until = looking_rests_until(rests_until, periods[i], now);
                nanoseconds += looking_cost(periods[i]);
            }
            now = MAX(now, rests_until);
        }
        assert_in_range(nanoseconds, 1, (uint64_t)now * 1000000 / STALL_SHARE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_write_doubles_the_reads_between_looks_until_it_is_a_buffer),
        cmocka_unit_test(nothing_is_confirmed_without_reads_or_across_a_time_of_not_listening),
        cmocka_unit_test(only_a_trusted_pointer_that_is_not_stale_counts_as_a_read),
        cmocka_unit_test(a_server_that_never_stops_making_tensors_pays_no_more_than_its_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
