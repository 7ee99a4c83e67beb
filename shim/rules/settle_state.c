#include "shim/rules/settle_state.h"

#include "shim/rules/thresholds.h"

static struct settle_status raise_to(struct settle_status status, enum settle_state state) {
    status.state = MAX(status.state, state);
    return status;
}

static struct settle_status choose(struct settle_status status, bool is_retry, int64_t now) {
    const int64_t interval = MAX(status.retry_interval, SHORTEST_SETTLE_RETRY);
    status.chosen = true;
    status.retry_interval =
        is_retry ? MIN(interval + interval / 4, LONGEST_SETTLE_RETRY) : interval;
    status.retry_at = now + status.retry_interval;
    return status;
}

struct settle_status settle_status_after(struct settle_status status, enum settle_event event,
                                         int64_t now) {
    switch (event) {
    case SETTLE_SEES_CHANGE:
        return raise_to(status, STATE_CHANGED);
    case SETTLE_LEAVES_OVER:
        return raise_to(status, STATE_LEFT_OVER);
    case SETTLE_STALLS:
        return raise_to(status, STATE_STALLED);
    case SETTLE_POSTPONES:
        return raise_to(status, STATE_POSTPONED);
    case SETTLE_CHOOSES:
    case SETTLE_CHOOSES_TO_RETRY:
        return choose(status, event == SETTLE_CHOOSES_TO_RETRY, now);
    case SETTLE_FINDS_RUN:
        status.shares = true;
        break;
    case SETTLE_CLEARS:
        status.state = STATE_SETTLED;
        break;
    case SETTLE_ENDS:
        status.chosen = status.shares = false;
        if (status.state < STATE_STALLED)
            status.retry_interval = 0;
        break;
    case SETTLE_MEETS_NEW_KEEPER:
        status.retry_interval = 0;
        return raise_to(status, STATE_CHANGED);
    }
    return status;
}

bool settle_is_due(struct settle_facts facts, int64_t now) {
    return facts.on_trial ||
           (facts.status.state == STATE_CHANGED && now - facts.uploaded_at >= QUIET_TIME);
}

bool settle_has_work(struct settle_facts facts, enum settle_kind kind, int64_t now) {
    const enum settle_state state = facts.status.state;
    if (!facts.holds_weights)
        return facts.on_trial || (kind == SETTLE_COMMIT && facts.rewritten);
    switch (kind) {
    case SETTLE_QUIET:
        return settle_is_due(facts, now);
    case SETTLE_FINISH:
        return settle_is_due(facts, now) || state == STATE_POSTPONED;
    case SETTLE_RETRY:
        return state == STATE_STALLED && now >= facts.status.retry_at;
    case SETTLE_WANTED:
        return facts.wanted && state == STATE_CHANGED;
    case SETTLE_QUESTION:
        return facts.on_trial || state == STATE_CHANGED;
    case SETTLE_ON_DEMAND:
        return facts.on_trial || facts.has_offers || state == STATE_CHANGED;
    case SETTLE_COMMIT:
        return facts.on_trial || facts.has_offers || facts.rewritten || state != STATE_SETTLED;
    }
    return false;
}

bool settle_takes_along(struct settle_facts facts) {
    return facts.on_trial || facts.status.state == STATE_LEFT_OVER ||
           facts.status.state == STATE_STALLED;
}
