/* What a trial and an observation have in common: a launch's pointers, what they reach, and what is
 * learnt from comparing that before and after. */
#pragma once

#include "shim/guard/sample.h"
#include "shim/guard/target.h"

struct inquiry {
    struct targets targets;    /* the opener sets them once it is sure to launch */
    struct witness *witnesses; /* one for each target */
    struct samples samples;
    bool spoilt; /* so it proves nothing */
};

/* Plans the samples, before anything is detached. Fails without memory. */
bool inquiry_open(struct inquiry *inquiry, struct targets targets);

/* When each sample has both digests. With `alone`, only the launch has run between the two. */
void inquiry_judge(struct inquiry *inquiry, bool alone);

void inquiry_close(struct inquiry *inquiry);
