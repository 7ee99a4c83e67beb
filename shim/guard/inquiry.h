/* What a trial and an observation have in common: a launch's pointers, what they reach, and what is
 * learnt from comparing that before and after. */
#pragma once

#include "shim/guard/target.h"

/* What a page, or a part of one, held before the launch. */
struct sample {
    struct allocation *allocation;
    uint64_t serial;
    CUdeviceptr address;
    uint32_t size;
    bool in_weights;
    bool is_fresh;  /* its upload may still have been queued */
    bool constant;  /* before, if it was observed */
    bool unchanged; /* as inquiry_judge() has found */
    struct digest digest;
    struct digest latest; /* at the last look */
};

struct inquiry {
    struct targets targets;    /* the opener sets them once it is sure to launch */
    struct witness *witnesses; /* one for each target */
    struct sample *samples;    /* in rising order of address */
    size_t sample_count, sample_capacity;
    bool spoilt; /* so it proves nothing */
};

/* Plans the samples, before anything is detached. They cover the reach of the targets that are to
 * be tried, and all of each read-only extent in it. A target loses its verdict if that reach is too
 * large to cover. Fails without memory. */
bool inquiry_open(struct inquiry *inquiry, struct targets targets);

/* With a drained GPU, these set each sample's `digest` and `latest`, or its `latest` alone. */
void inquiry_look_before(struct inquiry *inquiry);
CUresult inquiry_look(const struct inquiry *inquiry);

/* When each sample has both digests. With `alone`, only the launch has run between the two. */
void inquiry_judge(struct inquiry *inquiry, bool alone);

/* Whether all of these pages were compared, and still are the weights that they were. */
bool inquiry_clears(const struct inquiry *inquiry, struct pages pages);

void inquiry_close(struct inquiry *inquiry);
