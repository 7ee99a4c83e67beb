/* The decisions of a settle. */
#pragma once

#include "shim/rules/page.h"

/* What an allocation still needs from a settle, and which settle will give it that. */

/* Somebody waits for those from SETTLE_QUESTION on. The others run in the background. */
enum settle_kind {
    SETTLE_QUIET,     /* uploads have paused */
    SETTLE_FINISH,    /* they seem to be over: the model is then ready */
    SETTLE_RETRY,     /* what was in the way of an earlier one may have passed */
    SETTLE_WANTED,    /* another process waits for offers to be sealed */
    SETTLE_QUESTION,  /* the program needs a true figure of free memory */
    SETTLE_ON_DEMAND, /* it needs the memory, so its own equal models merge too */
    SETTLE_COMMIT,    /* it or the operator asked: rewritten pages too, and the model is ready */
};

/* In rising order of urgency. An allocation has the most urgent state that any of its pages has. */
enum settle_state {
    STATE_SETTLED,
    STATE_LEFT_OVER, /* too small to commit, or not in the pool: it joins any settle that runs */
    STATE_STALLED,   /* kept private by something that may pass, so it is also retried */
    STATE_POSTPONED, /* more may be uploaded beside its pages, so it waits for the load's end */
    STATE_CHANGED,   /* it has pages that no settle has seen */
};

/* All zero is that of a new allocation. */
struct settle_status {
    enum settle_state state;
    bool chosen; /* by the running settle, during which `state` can rise again */
    bool shares; /* that settle has found something in it to seal or to attach */
    int64_t retry_at, retry_interval;
};

enum settle_event {
    SETTLE_SEES_CHANGE,
    SETTLE_LEAVES_OVER,
    SETTLE_STALLS,
    SETTLE_POSTPONES,
    SETTLE_FINDS_RUN,
    SETTLE_CHOOSES,
    SETTLE_CHOOSES_TO_RETRY,
    SETTLE_CLEARS, /* it is about to look at all the pages, or none holds weights */
    SETTLE_ENDS,
    SETTLE_MEETS_NEW_KEEPER,
    SETTLE_EVENT_COUNT
};

struct settle_status settle_status_after(struct settle_status status, enum settle_event event,
                                         int64_t now);

/* A live allocation, as the choice sees it. */
struct settle_facts {
    struct settle_status status;
    int64_t uploaded_at;
    bool holds_weights, on_trial;
    bool has_offers, wanted;
    bool rewritten; /* it has pages that only a commit would share */
};

/* Whether a quiet settle should take it. */
bool settle_is_due(struct settle_facts facts, int64_t now);

/* Whether it is a reason to run a settle of this kind. */
bool settle_has_work(struct settle_facts facts, enum settle_kind kind, int64_t now);

/* Whether it joins a settle that runs for another allocation. Two bursts that are each too small to
 * commit may be large enough together. */
bool settle_takes_along(struct settle_facts facts);

/* What a settle does with the pages of an allocation. */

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
