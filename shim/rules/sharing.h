/* What a settle does with the pages of an allocation. */
#pragma once

#include "shim/rules/page.h"

/* Whether a mapped page that is not shared has to be read back: for its first digest, or because a
 * kernel may have changed it. */
bool page_needs_read_back(const struct page *page, uint32_t round, bool kernels_have_run);

/* What a process holds of uploads that tensors still use. */
struct uploads {
    uint64_t loaded_bytes;
    uint64_t sent_bytes;   /* since a load last ended, in allocations without known tensors */
    uint64_t tensor_bytes; /* the same in the others, and in how many tensors */
    uint64_t tensors;
    bool finds_weights; /* so a few tensors that are weights after all are found by their use */
};

/* The one decision whether an uploaded page is part of a model, and so is offered or committed. */
bool page_belongs_to_model(const struct page *page, bool in_tensor, struct uploads uploads);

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
    bool awaits_reload; /* of a page beside it, for the same reason as `may_grow` */
    bool in_model;
    bool wanted; /* by a second process, or the program has asked for it to be sealed */
};

enum run_decision {
    RUN_SHARE,
    RUN_CONSTANT, /* most likely a buffer that is about to be written */
    RUN_NO_MATCH,
    RUN_POSTPONE,
    RUN_RETRY,
    RUN_TOO_SMALL,
    RUN_OFFER, /* it stays writable */
};

enum run_decision run_decide(struct run_facts facts);
