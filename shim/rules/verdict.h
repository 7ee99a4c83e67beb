/* The guard's decisions: what a trial makes private, and what it shows about its slot. */
#ifndef WEIGHTPOOL_RULES_VERDICT_H
#define WEIGHTPOOL_RULES_VERDICT_H

#include "shim/rules/page.h"

enum slot_state {
    SLOT_UNKNOWN,
    SLOT_ON_TRIAL, /* the pool did not trust it when it was last asked */
    SLOT_TRUSTED,
    SLOT_DISTRUSTED, /* for good, whatever the pool says */
};

enum standing {
    TRIAL_FAIR,  /* the slot is trusted if nothing changed */
    TRIAL_BLIND, /* a write might not show, so it cannot earn trust */
    TRIAL_VOID,  /* something in its reach changed, and another slot got the blame */
};

/* Of a new trial that points into this page. `doubtful` is its suspect's. */
enum standing trial_standing(const struct page *page, bool doubtful);

/* The end of the pages that a trial makes private, from the pointer's page `index` on: `end` if a
 * copy of their `bytes` is affordable, and otherwise the end of the upload that it points into. */
uint32_t trial_reach(const struct page *page, uint32_t index, uint32_t end, uint64_t bytes,
                     uint64_t free_bytes, uint64_t headroom);

/* Weights have changed, and the nearest pointer before them is in the page `index`. Returns the
 * first page whose pointers share the blame: that of the same upload. Blaming all that could reach
 * the change would let one overwritten input condemn every slot that reads the weights before it.
 */
uint32_t trial_blamed_from(const struct page *page, uint32_t index);

/* One trial, when a settle has compared the pages in its reach. */
struct trial_facts {
    enum slot_state slot;
    enum standing standing;
    bool due;           /* it began before the settle's drain, so its kernel has ended */
    bool launch_failed; /* some launch did, in its round or since */
    bool page_unchanged;
};

bool trial_earns_trust(struct trial_facts facts);

enum trial_outcome {
    TRIAL_GOES_ON,
    TRIAL_ENDS,
    TRIAL_STRIKES, /* it ends, and the slot's next launch will be a trial again */
};

/* After trust has been given to all the slots that earned it. */
enum trial_outcome trial_outcome(struct trial_facts facts);

/* `struck_at` is the time of the allocation's last strike, or 0. */
bool strike_is_repeat(int64_t struck_at, int64_t now);
bool strike_is_tolerated(int64_t struck_at, int64_t now);

#endif
