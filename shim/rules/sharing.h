/* What a settle does with the pages of an allocation. */
#ifndef WEIGHTPOOL_RULES_SHARING_H
#define WEIGHTPOOL_RULES_SHARING_H

#include "shim/rules/page.h"

/* Whether a mapped page that is not shared has to be read back: for its first digest, or because a
 * kernel may have changed it. */
bool page_needs_read_back(const struct page *page, uint32_t round, bool kernels_have_run);

/* Whether weights in these pages are committed even if they came in a small burst. They are if they
 * are the rest of a model, and not an input in a scratch buffer. `joins_load` is true while a
 * process that already shares is still loading. */
bool pages_belong_to_model(const struct page *pages, uint32_t count, bool joins_load);

/* Whether uploads may yet lengthen the run from `first` up to `end`, of a cell's `count` pages.
 * Committed now, it would be cut where no other process cuts it, and could never be merged. */
bool run_may_grow(const struct page *cell, uint32_t count, uint32_t first, uint32_t end);

/* Adjacent uploaded pages of one cell. */
struct run_facts {
    bool in_pool;
    bool constant;   /* writable, and each page holds one repeated value */
    bool may_commit; /* the mode allows it */
    bool may_grow;
    bool load_is_over;
    bool worth_committing;
};

enum run_decision {
    RUN_SHARE,
    RUN_CONSTANT, /* most likely a buffer that is about to be written */
    RUN_NO_MATCH,
    RUN_POSTPONE,
    RUN_TOO_SMALL,
};

enum run_decision run_decide(struct run_facts facts);

#endif
