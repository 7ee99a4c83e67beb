#include "shim/rules/thresholds.h"
#include "shim/rules/turns.h"
#include "tests/unit/unit.h"

#define NOW INT64_C(100000)
#define TURN INT64_C(2000)
#define DEADLINE (NOW + 600 * SECOND)
#define SIZE UINT64_C(100)

static struct party table[8];
static struct parties parties = {table, 0};

static int clear(void **state) {
    (void)state;
    parties.count = 0;
    return 0;
}

/* A swappable server that got the card, and last worked, at that time. */
static struct party *holder(uint64_t gpu, uint64_t bytes, int64_t since) {
    const uint64_t name = ++parties.count;
    table[name - 1] = (struct party){name,
                                     name,
                                     true,
                                     {.swaps = true,
                                      .used_at = since,
                                      .ready_at = since + TURN,
                                      .queued_at = since,
                                      .turn_began = since,
                                      .turn_length = TURN},
                                     1,
                                     {gpu},
                                     {{.private_bytes = bytes, .resident_bytes = bytes}}};
    return &table[name - 1];
}

static struct party *busy(struct party *party) {
    party->standing.working = true;
    party->standing.used_at = NOW;
    party->standing.ready_at = NOW + TURN;
    return party;
}

static struct party *waiter(uint64_t gpu, uint64_t bytes, int64_t since) {
    struct party *party = holder(gpu, 0, since);
    party->standing.asleep = true;
    party->standing.waiting_since = since;
    party->stakes->swapped_bytes = party->stakes->wanted_bytes = bytes;
    return party;
}

static struct turn decide_at(int64_t now, uint64_t room) {
    turns_find_servers(parties);
    return turn_decide(parties, &(struct room){0, room}, 1, now, DEADLINE);
}

static enum turn_step step(uint64_t room) {
    return decide_at(NOW, room).step;
}

static void the_longest_idle_is_asked_for_no_more_than_is_lacking(void **state) {
    (void)state;
    waiter(0, SIZE, NOW);
    holder(0, SIZE, NOW - 2 * TURN);
    holder(0, SIZE, NOW - 3 * TURN);
    holder(1, SIZE, NOW - 4 * TURN);
    assert_int_equal(step(SIZE), TURN_GO);
    const struct turn turn = decide_at(NOW, 30);
    assert_int_equal(turn.step, TURN_ASK);
    assert_int_equal(turn.holder, 2);
    assert_int_equal(turn.bytes, SIZE - 30);
}

static void a_holder_whose_first_turn_does_not_show_yet_is_waited_for(void **state) {
    (void)state;
    waiter(0, SIZE, NOW);
    holder(0, SIZE, 0)->standing.turn_length = 0;
    assert_int_equal(step(0), TURN_WAIT);
}

static void a_rank_without_memory_does_not_prolong_its_servers_turn(void **state) {
    (void)state;
    waiter(0, SIZE, NOW);
    struct party *first = holder(0, SIZE, NOW - 3 * TURN), *second = holder(1, 0, 0);
    second->standing.server = first->standing.server = first->name;
    assert_int_equal(step(0), TURN_ASK);
}

static void a_holder_keeps_its_turn_and_running_work_gets_one_more_at_most(void **state) {
    (void)state;
    waiter(0, SIZE, NOW);
    struct party *its = holder(0, SIZE, NOW - 1);
    assert_int_equal(step(0), TURN_WAIT);
    its->standing.turn_began = NOW - TURN;
    assert_int_equal(step(0), TURN_ASK);
    busy(its);
    assert_int_equal(decide_at(NOW + TURN - 1, 0).step, TURN_WAIT);
    assert_int_equal(decide_at(NOW + TURN, 0).step, TURN_ASK);
    assert_int_equal(turn_length(TURN, 1), TURN);
    assert_true(turn_length(0, TURN) > 3 * TURN);
}

static void one_that_does_not_swap_comes_before_holders_and_waiters(void **state) {
    (void)state;
    struct party *asker = waiter(0, SIZE, NOW), *other = waiter(0, SIZE, NOW - TURN);
    busy(holder(0, SIZE, NOW));
    asker->standing.swaps = false;
    assert_int_equal(step(0), TURN_ASK);
    assert_int_equal(step(SIZE), TURN_GO);
    asker->standing.swaps = true;
    other->standing = (struct standing){.waiting_since = NOW + 1};
    assert_int_equal(step(SIZE), TURN_WAIT);
    assert_int_equal(step(2 * SIZE), TURN_GO);
}

static void nobody_is_asked_unless_all_that_is_wanted_can_be_had(void **state) {
    (void)state;
    struct party *asker = waiter(0, 2 * SIZE, NOW);
    holder(0, SIZE, NOW - TURN);
    assert_int_equal(step(SIZE - 1), TURN_NEVER);
    busy(holder(0, SIZE, NOW));
    assert_int_equal(step(0), TURN_WAIT);
    asker->gpus[1] = 1;
    asker->stakes[asker->gpu_count++].wanted_bytes = SIZE;
    const struct room rooms[] = {{0, 2 * SIZE}, {1, 0}};
    assert_int_equal(turn_decide(parties, rooms, 2, NOW, DEADLINE).step, TURN_NEVER);
    busy(holder(1, SIZE, NOW));
    assert_int_equal(turn_decide(parties, rooms, 2, NOW, DEADLINE).step, TURN_WAIT);
}

static void no_turn_comes_from_one_that_is_stopped_stuck_or_too_patient(void **state) {
    (void)state;
    waiter(0, SIZE, NOW);
    struct party *its = holder(0, SIZE, NOW - TURN);
    const struct party willing = *its;
    its->responds = false;
    assert_int_equal(step(0), TURN_NEVER);
    *its = willing;
    its->standing.stuck = true;
    assert_int_equal(step(0), TURN_NEVER);
    *its = willing;
    its->standing.turn_length = its->standing.ready_at = 2 * DEADLINE;
    assert_int_equal(step(0), TURN_NEVER);
    table->standing.swaps = false;
    assert_int_equal(step(0), TURN_ASK);
    its->standing.ready_at = FOREVER;
    assert_int_equal(step(0), TURN_NEVER);
}

static void of_two_that_each_hold_a_part_the_later_gives_way(void **state) {
    (void)state;
    struct party *asker = waiter(0, SIZE, NOW - 1), *other = waiter(0, SIZE, NOW);
    other->stakes->private_bytes = asker->stakes->private_bytes = SIZE;
    assert_int_equal(step(0), TURN_ASK);
    asker->standing.queued_at = NOW + 1;
    assert_int_equal(step(0), TURN_WAIT);
    assert_true(decide_at(NOW, 0).is_behind);
    other->responds = false;
    assert_int_equal(step(SIZE), TURN_GO);
}

static void common_weights_come_free_only_with_their_last_user(void **state) {
    (void)state;
    struct party *asker = waiter(0, SIZE, NOW);
    struct party *replicas[] = {holder(0, 0, NOW - TURN), holder(0, 0, NOW)};
    for (size_t i = 0; i < LENGTH(replicas); i++) {
        replicas[i]->model = 77;
        replicas[i]->stakes->weight_bytes = replicas[i]->stakes->common_bytes = SIZE;
    }
    assert_int_equal(step(0), TURN_WAIT);
    assert_int_equal(decide_at(NOW + TURN, 0).step, TURN_ASK);
    asker->model = 77;
    asker->stakes->common_bytes = SIZE;
    assert_int_equal(decide_at(NOW + TURN, 0).step, TURN_NEVER);
}

static void ranks_have_one_place_and_one_turn(void **state) {
    (void)state;
    struct party *asker = waiter(0, SIZE, NOW), *rank = waiter(1, SIZE, NOW);
    struct party *idle = holder(0, SIZE, NOW - TURN), *its_rank = busy(holder(1, SIZE, NOW));
    asker->standing.server = rank->standing.server = 50;
    idle->standing.server = its_rank->standing.server = 60;
    assert_int_equal(step(0), TURN_WAIT);
    assert_true(turn_rank_waits(parties));
    assert_false(turn_ranks_are_back(parties));
    rank->stakes->swapped_bytes = 0;
    assert_true(turn_ranks_are_back(parties));
    waiter(0, SIZE, NOW - 1);
    assert_int_equal(step(SIZE), TURN_WAIT);
    rank->standing.queued_at = NOW - 2;
    assert_int_equal(step(SIZE), TURN_GO);
}

static void siblings_that_use_one_gpu_are_no_ranks(void **state) {
    (void)state;
    waiter(0, SIZE, NOW)->standing.server = 50;
    waiter(1, SIZE, NOW)->standing.server = 50;
    holder(0, SIZE, NOW - TURN)->standing.server = 50;
    assert_int_equal(step(0), TURN_ASK);
    assert_false(turn_rank_waits(parties));
}

/* -- Random crowds on two GPUs, in which everybody does what the rule says -- */

#define GPUS 2
#define TICK INT64_C(10)
#define CROWD LENGTH(table)

static struct party crowd[CROWD];
static uint64_t sizes[CROWD][GPUS], free_bytes[GPUS], seed;

static uint64_t below(uint64_t limit) {
    seed = seed * UINT64_C(6364136223846793005) + 1;
    return (seed >> 33) % limit;
}

static void make_crowd(void) {
    for (size_t gpu = 0; gpu < GPUS; gpu++)
        free_bytes[gpu] = SIZE;
    for (size_t i = 0; i < CROWD; i++) {
        const uint64_t uses = 1 + below((1 << GPUS) - 1);
        crowd[i] = (struct party){i + 1, i + 1, true, .gpu_count = GPUS, .gpus = {0, 1}};
        crowd[i].standing = (struct standing){
            .swaps = true, .asleep = true, .turn_length = TICK * (int64_t)(1 + below(20))};
        for (size_t gpu = 0; gpu < GPUS; gpu++)
            crowd[i].stakes[gpu].swapped_bytes = sizes[i][gpu] =
                uses >> gpu & 1 ? 1 + below(SIZE) : 0;
    }
}

static void yield(struct party *party, size_t gpu, uint64_t bytes, int64_t now) {
    struct standing *standing = &party->standing;
    assert_in_range(bytes, 1, party->stakes[gpu].private_bytes);
    assert_true(standing->asleep || now >= standing->turn_began + standing->turn_length);
    party->stakes[gpu].private_bytes -= bytes;
    party->stakes[gpu].swapped_bytes += bytes;
    party->stakes[gpu].wanted_bytes += standing->waiting_since ? bytes : 0;
    free_bytes[gpu] += bytes;
    standing->asleep = true;
    standing->queued_at = standing->waiting_since;
}

static void take_turn(size_t index, int64_t now) {
    struct party *party = &crowd[index];
    for (size_t gpu = 0; gpu < GPUS; gpu++) {
        assert_true(free_bytes[gpu] >= party->stakes[gpu].swapped_bytes);
        free_bytes[gpu] -= party->stakes[gpu].swapped_bytes;
        party->stakes[gpu] = (struct stake){.private_bytes = sizes[index][gpu]};
    }
    party->standing.asleep = false;
    party->standing.waiting_since = 0;
    party->standing.turn_began = now;
}

static void press(size_t index, int64_t now) {
    struct party *party = &crowd[index];
    if (!party->standing.waiting_since)
        party->standing.waiting_since = party->standing.queued_at = now;
    for (size_t gpu = 0; gpu < GPUS; gpu++)
        party->stakes[gpu].wanted_bytes = party->stakes[gpu].swapped_bytes;
    for (struct turn turn = {.step = TURN_ASK}; turn.step == TURN_ASK;) {
        for (parties.count = 0; parties.count < CROWD; parties.count++)
            table[parties.count] = crowd[(index + parties.count) % CROWD];
        turns_find_servers(parties);
        const struct room rooms[] = {{0, free_bytes[0]}, {1, free_bytes[1]}};
        turn = turn_decide(parties, rooms, GPUS, now, FOREVER - 1);
        assert_int_not_equal(turn.step, TURN_NEVER);
        if (turn.step == TURN_ASK)
            yield(&crowd[(index + turn.holder) % CROWD], turn.room, turn.bytes, now);
        else if (turn.step == TURN_GO)
            take_turn(index, now);
    }
}

static void nobody_loses_its_turn_or_waits_for_more_than_a_turn_of_each_other(void **state) {
    (void)state;
    for (uint64_t run = 0; run < 100; run++) {
        seed = run;
        make_crowd();
        int64_t longest_wait = 0, turns = 0;
        for (size_t i = 0; i < CROWD; i++)
            longest_wait += crowd[i].standing.turn_length + 2 * TICK;
        for (int64_t now = NOW; now < NOW + 500 * TICK; now += TICK)
            for (size_t i = 0; i < CROWD; i++) {
                struct standing *standing = &crowd[i].standing;
                /* Some always have work, and others seldom. */
                standing->working = standing->waiting_since || below(1 + i % 3 * 10) == 0;
                if (standing->working)
                    standing->ready_at = (standing->used_at = now) + standing->turn_length;
                if (standing->working && standing->asleep)
                    press(i, now);
                turns += standing->turn_began == now;
                assert_true(!standing->waiting_since ||
                            now - standing->waiting_since <= longest_wait);
            }
        assert_true(turns >= (int64_t)CROWD);
    }
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup(name, clear)
    const struct CMUnitTest tests[] = {
        TEST(the_longest_idle_is_asked_for_no_more_than_is_lacking),
        TEST(a_holder_whose_first_turn_does_not_show_yet_is_waited_for),
        TEST(a_rank_without_memory_does_not_prolong_its_servers_turn),
        TEST(a_holder_keeps_its_turn_and_running_work_gets_one_more_at_most),
        TEST(one_that_does_not_swap_comes_before_holders_and_waiters),
        TEST(nobody_is_asked_unless_all_that_is_wanted_can_be_had),
        TEST(no_turn_comes_from_one_that_is_stopped_stuck_or_too_patient),
        TEST(of_two_that_each_hold_a_part_the_later_gives_way),
        TEST(common_weights_come_free_only_with_their_last_user),
        TEST(ranks_have_one_place_and_one_turn),
        TEST(siblings_that_use_one_gpu_are_no_ranks),
        TEST(nobody_loses_its_turn_or_waits_for_more_than_a_turn_of_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
