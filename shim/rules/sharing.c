#include "shim/rules/sharing.h"

#include "shim/rules/schedule.h"

/* -- Allocations -- */

struct settle_status settle_status_after(struct settle_status status, enum settle_event event,
                                         int64_t now) {
    static const enum settle_state at_least[SETTLE_EVENT_COUNT] = {
        [SETTLE_SEES_CHANGE] = STATE_CHANGED,
        [SETTLE_MEETS_NEW_KEEPER] = STATE_CHANGED,
        [SETTLE_POSTPONES] = STATE_POSTPONED,
        [SETTLE_STALLS] = STATE_STALLED,
        [SETTLE_LEAVES_OVER] = STATE_LEFT_OVER};
    status.state = event == SETTLE_CLEARS ? STATE_SETTLED : MAX(status.state, at_least[event]);
    status.shares |= event == SETTLE_FINDS_RUN;
    if (event == SETTLE_CHOOSES || event == SETTLE_CHOOSES_TO_RETRY) {
        const int64_t interval = MAX(status.retry_interval, SHORTEST_SETTLE_RETRY);
        status.chosen = true;
        status.retry_interval =
            event == SETTLE_CHOOSES ? interval : MIN(interval + interval / 4, LONGEST_SETTLE_RETRY);
        status.retry_at = now + status.retry_interval;
    }
    if (event == SETTLE_ENDS)
        status.chosen = status.shares = false;
    if (event == SETTLE_MEETS_NEW_KEEPER || (event == SETTLE_ENDS && status.state < STATE_STALLED))
        status.retry_interval = 0;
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

/* -- Pages -- */

bool page_needs_read_back(const struct page *page, uint32_t round, bool kernels_have_run) {
    /* Its upload may still be queued. */
    if (page->round == round)
        return false;
    return page->state == PAGE_CLAIMED || (page->state == PAGE_UPLOADED && kernels_have_run);
}

bool page_belongs_to_model(const struct page *page, bool in_tensor, struct uploads uploads) {
    if (page->was_shared || page->was_model || page->origin == ORIGIN_FOUND ||
        page->origin == ORIGIN_DECLARED)
        return true;
    if (page->origin == ORIGIN_LOADED)
        return burst_is_model(uploads.loaded_bytes);
    const bool are_inputs = uploads.finds_weights && uploads.tensors <= MOST_LARGE_INPUTS;
    return !(in_tensor && are_inputs) &&
           burst_is_model(uploads.sent_bytes + (are_inputs ? 0 : uploads.tensor_bytes));
}

static bool awaits_upload(const struct page *page) {
    return page->state == PAGE_BLANK || page->state == PAGE_PARTIAL || page->state == PAGE_ARRIVING;
}

bool run_may_grow(const struct page *cell, uint32_t count, uint32_t first, uint32_t end) {
    return !cell[first].was_shared && ((first > 0 && awaits_upload(&cell[first - 1])) ||
                                       (end < count && awaits_upload(&cell[end])));
}

enum run_decision run_decide(struct run_facts facts) {
    if (facts.in_pool)
        return RUN_SHARE;
    if (facts.constant)
        return RUN_CONSTANT;
    if (!facts.may_commit)
        return RUN_NO_MATCH;
    if (facts.may_grow && !facts.load_is_over)
        return RUN_POSTPONE;
    if (!facts.in_model)
        return RUN_TOO_SMALL;
    return !facts.wanted ? RUN_OFFER : facts.awaits_reload ? RUN_RETRY : RUN_SHARE;
}
