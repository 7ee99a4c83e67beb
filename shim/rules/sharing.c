#include "shim/rules/sharing.h"

bool page_needs_read_back(const struct page *page, uint32_t round, bool kernels_have_run) {
    /* Its upload may still be queued. */
    if (page->round == round)
        return false;
    return page->state == PAGE_CLAIMED || (page->state == PAGE_UPLOADED && kernels_have_run);
}

bool pages_belong_to_model(const struct page *pages, uint32_t count, bool joins_load) {
    bool scratch = false;
    for (uint32_t index = 0; index < count; index++) {
        if (pages[index].was_shared || pages[index].found)
            return true;
        scratch |= pages[index].state == PAGE_MUTABLE;
    }
    return joins_load && !scratch;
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
    return facts.worth_committing ? RUN_SHARE : RUN_TOO_SMALL;
}
