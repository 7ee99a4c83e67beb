/* What a trial's memory held before its launch, as a digest for each page or part of a page. */
#pragma once

#include "shim/guard/target.h"

struct sample {
    struct allocation *allocation;
    uint64_t serial;
    CUdeviceptr address;
    uint32_t size;
    bool in_weights;
    bool is_fresh;  /* its upload may still have been queued */
    bool constant;  /* before, if it was observed */
    bool unchanged; /* as samples_compare() has found */
    struct digest digest;
    struct digest latest; /* at the last look */
};

/* In rising order of address. All zero means none. */
struct samples {
    struct sample *items;
    size_t count, capacity;
};

/* Before anything is detached. Covers the reach of the targets that are to be tried, and all of
 * each read-only extent in it. witnesses[i] stands for target i, and loses its verdict if that
 * reach is too large to cover. */
CUresult samples_plan(struct samples *samples, struct targets targets, struct witness *witnesses);

/* After that, with a drained GPU. */
CUresult samples_take(struct samples *samples);

/* Sets `latest`, with a drained GPU. */
CUresult samples_look(const struct samples *samples);

/* Blames each change on the witnesses, and keeps changed weights private. With
 * `alone`, nothing but the trial's launch has run since the samples were taken. */
void samples_compare(const struct samples *samples, struct witness *witnesses, size_t count,
                     bool alone);

/* Whether all of these pages were compared, and still are the weights that they were. */
bool samples_clear_pages(const struct samples *samples, struct detachment pages);
