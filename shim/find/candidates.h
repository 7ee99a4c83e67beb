/* The tensors that have lived from one survey to the next. Activations never get this far. They are
 * digested, and the pages of those that have not changed are claimed. */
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

/* Gives it the look that it wants, and adds to `work`. Lets go of the lock between digests. */
void candidate_look(struct candidate *candidate, struct looking_work *work);

/* Takes for weights the pages that confirmed candidates fill. Returns their bytes. */
uint64_t candidates_claim_confirmed(void);
