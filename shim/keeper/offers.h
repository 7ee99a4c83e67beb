/* Offered extents: who waits for one to be sealed, and who takes one that is idle. */
#pragma once

#include "shim/keeper/pool.h"

void offers_want(struct extent *extent);
/* Its owner has let go of it. */
void offers_end(struct extent *extent);

/* Goes on from a FIND that has met no sealed extent, and sets the outcome. Returns the idle extent
 * that the holder is to take, or NULL. */
struct extent *offers_find(struct pool *pool, const struct holder *holder,
                           const struct find_request *request, struct digest anchor,
                           struct find_reply *reply);
/* Adds COVER_TWIN to the marks. */
void offers_mark_twins(struct pool *pool, const struct holder *holder,
                       const struct cover_request *request, const struct digest *digests,
                       uint8_t *marks);
/* Removes the idle extents that this new one has made needless. */
void offers_drop_idle_twins(struct pool *pool, const struct extent *extent);

/* Answers WANTED. */
uint32_t offers_list_wanted(const struct holder *holder, uint64_t ids[MAX_ITEMS]);
uint64_t offers_wanted_of_others(const struct pool *pool, const struct holder *holder,
                                 struct gpu_id gpu);
