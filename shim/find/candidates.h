/* The tensors that have lived from one survey to the next. Activations never get this far. */
#pragma once

#include "shim/base/table.h"
#include "shim/rules/watch.h"
#include "shim/space/tensors.h"

struct candidate {
    struct table_node node;
    CUdeviceptr first, end;
    struct allocation *allocation;
    uint64_t survey; /* the last that met it */
    struct watch watch;

    /* Its pages that hold weights, those of them that were found, and those that could be. */
    uint32_t weight_pages, found_pages, open_pages;

    uint64_t fence; /* that has to pass before the look that it wants, or 0 */
    /* From its first look. `by_page` says for each end whether the digest covers the whole page
     * there, and so the neighbours' bytes too. */
    struct digest digest;
    bool by_page[2];
};

extern struct table candidates;

#define EACH_CANDIDATE(name)                                                                       \
    for (struct candidate * (name) = table_first(&candidates); (name); (name) = table_next(name))

/* Adds and drops candidates, and counts their pages. */
void candidates_survey(void);

void candidate_apply(struct candidate *candidate, enum watch_event event);

/* Its tensor, which has a size of 0 if it was freed since the survey. */
struct object candidate_tensor(const struct candidate *candidate);

static inline uint32_t candidate_first_page(const struct candidate *candidate) {
    return page_index(candidate->allocation, candidate->first);
}

static inline uint32_t candidate_end_page(const struct candidate *candidate) {
    return page_index(candidate->allocation, candidate->end - 1) + 1;
}

/* Whether every byte of the page belongs to a candidate that passes the test. A gap would hold
 * other leftovers in each process, and could go to an activation. */
bool page_is_filled_by(const struct allocation *allocation, uint32_t index,
                       bool (*test)(const struct candidate *));

/* Whether it is private, and only finding weights there would change that. */
bool page_is_claimable(const struct allocation *allocation, uint32_t index);
