/* A slot is one word of one kernel's arguments. A trial is a launch that passes a pointer to
 * weights in a slot that is not trusted. Those weights are made private first. The next settle
 * compares them with their upload, and trusts the slot if they are unchanged. */
#ifndef WEIGHTPOOL_GUARD_TRIAL_H
#define WEIGHTPOOL_GUARD_TRIAL_H

#include "shim/space/allocation.h"

struct suspect {
    struct kernel *kernel;
    uint16_t word;
    /* The launch may be an in-place update by zero, or may not run, so unchanged weights say
     * nothing. */
    bool doubtful;
};

/* Whether this slot has pointed into this page in this round already, or is tolerated there. */
bool trial_is_open(const struct allocation *allocation, uint32_t index, struct suspect suspect);

/* Fails without host memory. */
bool trial_open(struct allocation *allocation, uint32_t index, struct suspect suspect);

/* A kernel that did not run changed nothing, so no trial of this round earns trust. Needs no lock.
 */
void trial_note_failed_launch(void);

/* A private page no longer equals its upload. It becomes mutable, with the reach of the slots that
 * are blamed for it. */
void trial_blame(struct allocation *allocation, uint32_t index);

/* Judges the trials of earlier rounds. A settle calls it when it has compared every page in their
 * reach. */
void trial_judge_all(void);

/* Forgets an allocation's trials without a verdict. */
void trial_dismiss(const struct allocation *allocation);

/* The same for all allocations that have been destroyed. */
void trial_forget_freed(void);

/* The first page that a trial points into, or NO_PAGE. */
uint32_t trial_first_page(const struct allocation *allocation);

#endif
