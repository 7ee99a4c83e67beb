#include "shim/rules/sharing.h"

#include "shim/rules/schedule.h"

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
