/* A trial is a launch whose pointer, through a slot that is not proven, could reach weights. The
 * next settle compares those weights with their upload, and judges the slot. */
#ifndef WEIGHTPOOL_GUARD_TRIAL_H
#define WEIGHTPOOL_GUARD_TRIAL_H

#include "shim/space/allocation.h"

struct suspect {
    struct kernel *kernel;
    uint16_t word;
    /* Unchanged weights would not clear it: its launch may have been an in-place update by zero. */
    bool doubtful;
};

/* Whether this slot has pointed into this page in this round already, or is left alone there. */
bool trial_is_open(const struct allocation *allocation, uint32_t index, struct suspect suspect);

/* Fails without host memory. */
bool trial_open(struct allocation *allocation, uint32_t index, struct suspect suspect);

/* A kernel that did not run changed nothing, so this round proves nothing. Needs no lock. */
void trial_note_failed_launch(void);

/* A private page no longer equals its upload. It becomes mutable, with the reach of the slots that
 * are blamed for it. */
void trial_blame(struct allocation *allocation, uint32_t index);

/* Once every page in reach of an earlier round's trials has been compared, and before the next
 * round begins. */
void trial_judge_all(void);

/* Forgets an allocation's trials without a verdict. */
void trial_dismiss(const struct allocation *allocation);

/* The same for all allocations that have been destroyed. */
void trial_forget_freed(void);

/* The first page that a trial points into, or NO_PAGE. */
uint32_t trial_first_page(const struct allocation *allocation);

#endif
