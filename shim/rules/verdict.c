#include "shim/rules/verdict.h"

enum standing trial_standing(const struct page *page, bool doubtful) {
    /* Only a page whose contents are known can show a write, and zeros over zeros do not show. */
    return page->state == PAGE_UPLOADED && !page->constant && !doubtful ? TRIAL_FAIR : TRIAL_BLIND;
}

uint32_t trial_reach(const struct page *page, uint32_t index, uint32_t end, uint64_t bytes,
                     uint64_t free_bytes, uint64_t headroom) {
    return bytes <= MIN(free_bytes / 2, headroom) ? end : MAX(index + 1, page->upload_end);
}

uint32_t trial_blamed_from(const struct page *page, uint32_t index) {
    return page->upload_end ? page->upload_first : index;
}

bool trial_earns_trust(struct trial_facts facts) {
    return facts.slot != SLOT_DISTRUSTED && facts.standing == TRIAL_FAIR && facts.due &&
           !facts.launch_failed && facts.page_unchanged;
}

enum trial_outcome trial_outcome(struct trial_facts facts) {
    if (facts.slot == SLOT_TRUSTED)
        return TRIAL_ENDS;
    if (!facts.due)
        return TRIAL_GOES_ON;
    return facts.slot == SLOT_DISTRUSTED || facts.standing == TRIAL_BLIND ? TRIAL_STRIKES
                                                                          : TRIAL_ENDS;
}

bool strike_is_repeat(int64_t struck_at, int64_t now) {
    return struck_at && now - struck_at < STRIKE_MEMORY;
}

bool strike_is_tolerated(int64_t struck_at, int64_t now) {
    return now - struck_at < STRIKE_TOLERANCE;
}
