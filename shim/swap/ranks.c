#include "shim/swap/ranks.h"

#include "shim/client/parties.h"
#include "shim/sync/lock.h"

static bool is_awake_rank(const struct roster *roster, size_t index) {
    return turn_is_rank(roster->parties, index) && !roster->parties.items[index].standing.asleep;
}

void ranks_order_pause(void) {
    ROSTER_SCOPE(roster, NULL);
    const struct order order = {.id = digest_unique_id(), .kind = ORDER_PAUSE};
    struct ledger_row row;
    for (size_t i = 0; i < roster.parties.count; i++)
        if (is_awake_rank(&roster, i) && roster_read(&roster, i, &row))
            ledger_post(&roster.ledger, roster.seats[i], &row, order);
}

static bool any_is_awake(void) {
    ROSTER_SCOPE(roster, NULL);
    for (size_t i = 0; i < roster.parties.count; i++)
        if (is_awake_rank(&roster, i))
            return true;
    return false;
}

bool ranks_await_pause(void) {
    UNLOCKED_SCOPE;
    for (const int64_t deadline = clock_now() + SHORTEST_DRAIN; any_is_awake();
         clock_sleep(CALL_RETRY_INTERVAL))
        if (clock_now() >= deadline)
            return false;
    return true;
}

bool ranks_are_waking(void) {
    ROSTER_SCOPE(roster, NULL);
    return turn_rank_waits(roster.parties);
}

bool ranks_are_back(void) {
    ROSTER_SCOPE(roster, NULL);
    for (size_t i = 0; i < roster.parties.count; i++) {
        const struct standing *standing = &roster.parties.items[i].standing;
        if (turn_is_rank(roster.parties, i) && standing->asleep && !standing->waiting_since)
            ledger_ring(&roster.ledger, roster.seats[i]);
    }
    return turn_ranks_are_back(roster.parties);
}
