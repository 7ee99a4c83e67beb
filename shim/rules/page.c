#include "shim/rules/page.h"

#include <string.h>

enum page_state page_after(enum page_state state, enum page_event event) {
    /* clang-format off */
    static const uint8_t next[PAGE_HOLE][PAGE_GETS_HOLE] = {
        /*                 piece         upload         digest         claim          write         room */
        [PAGE_BLANK]    = {PAGE_PARTIAL, PAGE_ARRIVING, PAGE_BLANK,    PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_BLANK},
        [PAGE_PARTIAL]  = {PAGE_PARTIAL, PAGE_MUTABLE,  PAGE_UPLOADED, PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_PARTIAL},
        [PAGE_ARRIVING] = {PAGE_MUTABLE, PAGE_MUTABLE,  PAGE_UPLOADED, PAGE_ARRIVING, PAGE_MUTABLE, PAGE_ARRIVING},
        [PAGE_CLAIMED]  = {PAGE_MUTABLE, PAGE_MUTABLE,  PAGE_UPLOADED, PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_PARTIAL},
        [PAGE_UPLOADED] = {PAGE_MUTABLE, PAGE_MUTABLE,  PAGE_UPLOADED, PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_PARTIAL},
        [PAGE_MUTABLE]  = {PAGE_MUTABLE, PAGE_MUTABLE,  PAGE_MUTABLE,  PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_MUTABLE},
    };
    /* clang-format on */
    if (event == PAGE_GETS_HOLE || event == PAGE_GETS_FOREIGN)
        return event == PAGE_GETS_HOLE ? PAGE_HOLE : PAGE_FOREIGN;
    if (event == PAGE_GETS_PART)
        return state >= PAGE_HOLE ? PAGE_BLANK : state;
    return state >= PAGE_HOLE ? state : next[state][event];
}

bool page_holds_weights(const struct page *page) {
    enum page_state state = page->state;
    return state == PAGE_ARRIVING || state == PAGE_CLAIMED || state == PAGE_UPLOADED;
}

enum reason page_reason(const struct page *page) {
    const enum page_state state = page->state;
    switch (state) {
    case PAGE_BLANK:
        return REASON_NOT_UPLOADED;
    case PAGE_PARTIAL:
        return REASON_PARTLY_UPLOADED;
    default:
        return page->reason;
    }
}

struct page_facts page_examine(const void *bytes, size_t size, uint64_t seed) {
    const size_t word = sizeof(uint64_t);
    return (struct page_facts){
        .digest = digest_bytes(bytes, size, seed),
        .constant = memcmp(bytes, (const char *)bytes + word, size - word) == 0,
    };
}
