#include "shim/client/bid.h"

#include "shim/base/log.h"
#include "shim/client/neighbours.h"

static _Atomic int open_bids;

static void add_wants(struct notice *notice, const struct wants *wants, bool adds) {
    for (const struct want *want = wants->items; want < wants->items + wants->count; want++) {
        struct stake *stake = notice_stake(notice, want->gpu);
        if (stake)
            stake->wanted_bytes =
                adds ? stake->wanted_bytes + want->bytes : excess(stake->wanted_bytes, want->bytes);
    }
}

static void enter(struct notice *notice, const struct wants *wants) {
    struct standing *standing = &notice->standing;
    notice->written_at = clock_now();
    standing->swaps = settings.swaps;
    standing->waiting_since = standing->waiting_since ? standing->waiting_since : clock_now();
    standing->queued_at = standing->queued_at ? standing->queued_at : standing->waiting_since;
    add_wants(notice, wants, true);
}

static void show(struct bid *bid, const struct wants *wants) {
    ROW_SCOPE(row);
    add_wants(&row->notice, &bid->shown, false);
    enter(&row->notice, wants);
    bid->shown = *wants;
    if (bid->since)
        return;
    bid->since = bid->said_at = clock_now();
    open_bids++;
}

void bid_open(struct bid *bid) {
    if (!bid->since)
        show(bid, &(struct wants){0});
}

/* Without the process's other bids: two threads may be waiting for the same memory. */
static struct roster roster_with(const struct wants *wants) {
    struct ledger_row own;
    row_copy(&own);
    for (size_t i = 0; i < own.notice.gpu_count; i++)
        own.notice.stakes[i].wanted_bytes = 0;
    enter(&own.notice, wants);
    return roster_open(&own.notice);
}

static int64_t deadline_of(const struct bid *bid) {
    const int64_t patience = MAX(settings.timeout, CALL_PATIENCE);
    return MIN((bid->since ? bid->since : clock_now()) + patience, FOREVER - 1);
}

bool bid_is_overdue(const struct bid *bid) {
    return clock_now() > deadline_of(bid);
}

static struct turn decide(const struct bid *bid, const struct wants *wants,
                          const struct roster *roster, bool *is_possible) {
    struct room rooms[LEDGER_GPUS];
    for (size_t i = 0; i < wants->count; i++)
        rooms[i] = (struct room){party_gpu(wants->items[i].gpu), wants->items[i].room};
    if (!roster->parties.count)
        return (struct turn){.step = TURN_NEVER};
    const int64_t now = clock_now(), deadline = deadline_of(bid);
    struct turn turn = turn_decide(roster->parties, rooms, wants->count, now, deadline);
    /* Memory that a holder has just let go of, or died with, is on its way. */
    *is_possible = turn.step != TURN_NEVER;
    if (!*is_possible && bid->possible_at && now < MIN(bid->possible_at + DEATH_LAG, deadline))
        turn.step = TURN_WAIT;
    return turn;
}

struct turn bid_preview(const struct bid *bid, const struct wants *wants) {
    SCOPED(roster_close) const struct roster roster = roster_with(wants);
    return decide(bid, wants, &roster, &(bool){false});
}

static uint64_t lacking_on(const struct wants *wants, struct gpu_id gpu) {
    for (const struct want *want = wants->items; want < wants->items + wants->count; want++)
        if (gpu_id_equal(want->gpu, gpu))
            return excess(want->bytes, want->room);
    return 0;
}

static void count_cost(struct bid *bid, bool moves) {
    const int64_t now = clock_now();
    bid->cost += bid->moving_since ? now - bid->moving_since : 0;
    bid->moving_since = moves ? now : 0;
}

static void post(struct bid *bid, struct roster *roster, struct turn turn,
                 const struct wants *wants) {
    struct ledger_row row;
    if (!roster_read(roster, turn.holder, &row))
        return;
    bid->order = (struct order){.id = digest_unique_id(),
                                .kind = settings.swaps ? ORDER_END_TURN : ORDER_MAKE_ROOM,
                                .gpu = wants->items[turn.room].gpu,
                                .bytes = turn.bytes,
                                .client = row.client};
    bid->seat = roster->seats[turn.holder];
    bid->answer_before = row.answer.order;
    bid->lacking_bytes = lacking_on(wants, bid->order.gpu);
    count_cost(bid, true);
    ledger_post(&roster->ledger, bid->seat, &row, bid->order);
}

/* If another's order came first, what ours was for may have changed. */
static void follow_order(struct bid *bid, struct ledger *ledger) {
    struct ledger_row row = {.client = bid->order.client};
    const bool lives = ledger_follow(ledger, bid->seat, &row) && notice_is_fresh(&row.notice);
    const bool is_pending = lives && row.answer.order == bid->answer_before;
    bid->holder_yields = is_pending && row.notice.standing.asleep;
    if (is_pending) {
        ledger_post(ledger, bid->seat, &row, bid->order);
        return;
    }
    const struct answer answer =
        lives && row.answer.order == bid->order.id ? row.answer : (struct answer){0};
    const uint64_t freed = excess(answer.given_bytes, answer.still_used_bytes);
    bid->freed_bytes += freed;
    bid->lacking_bytes = excess(bid->lacking_bytes, freed);
    bid->answered_at = freed ? clock_now() : 0;
    bid->order.id = 0;
    if (!answer.given_bytes)
        bid->moving_since = 0;
}

static void say_what_for(struct bid *bid, const struct want *want) {
    if (clock_now() - bid->said_at < WAIT_REPORT_INTERVAL)
        return;
    bid->said_at = clock_now();
    log_info("waiting for a turn on GPU %d, where other processes have to swap out to make room "
             "for %s",
             want->ordinal, text_gib(want->bytes).text);
}

enum turn_step bid_press(struct bid *bid, const struct wants *wants) {
    SCOPED(roster_close) struct roster roster = roster_with(wants);
    bool is_possible = false;
    const struct turn turn = decide(bid, wants, &roster, &is_possible);
    const int64_t now = clock_now();
    bid->possible_at = is_possible ? now : bid->possible_at;
    if (turn.step != TURN_NEVER || bid->since)
        show(bid, turn.step == TURN_NEVER ? &(struct wants){0} : wants);
    /* The room was measured before any answer that is read now, so that counts from the next look.
     */
    const bool had_order = bid->order.id;
    if (had_order)
        follow_order(bid, &roster.ledger);
    const bool is_late = bid->answered_at && now - bid->answered_at < EVICTION_LAG &&
                         lacking_on(wants, bid->order.gpu) > bid->lacking_bytes;
    if (turn.step == TURN_GO || !had_order)
        count_cost(bid, turn.step == TURN_GO ? wants->count : is_late);
    if (turn.step == TURN_ASK && !had_order && !is_late)
        post(bid, &roster, turn, wants);
    if (turn.step == TURN_ASK || turn.step == TURN_WAIT)
        say_what_for(bid, &wants->items[turn.room]);
    return turn.step;
}

int64_t bid_pause(const struct bid *bid) {
    return bid->moving_since ? CALL_RETRY_INTERVAL : POLL_INTERVAL;
}

void bid_end(struct bid *bid, bool begins_turn) {
    if (bid->since) {
        count_cost(bid, false);
        ROW_SCOPE(row);
        struct standing *standing = &row->notice.standing;
        add_wants(&row->notice, &bid->shown, false);
        if (--open_bids == 0)
            standing->waiting_since = 0;
        if (begins_turn) {
            standing->turn_began = clock_now();
            standing->turn_length =
                MAX(standing->turn_length, turn_length(settings.swap_after, bid->cost));
        }
    }
    *bid = (struct bid){0};
}

void bid_lose_place(void) {
    ROW_SCOPE(row);
    struct standing *standing = &row->notice.standing;
    standing->queued_at = standing->waiting_since;
    standing->turn_length = 0;
}

bool bid_any_open(void) {
    return open_bids;
}
