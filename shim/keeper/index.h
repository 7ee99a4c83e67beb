/* Finds extents by their contents, wherever they were committed. One from the same place is
 * preferred, since a page that many extents have in common says little about its neighbours. Before
 * a client knows any contents, the forecast goes by its allocation's size. */
#pragma once

#include "shim/keeper/pool.h"

/* Whether the place obeys protocol.h. The functions below take only such places, and a digest for
 * each of their pages. */
bool place_is_valid(const struct place *place);

/* Fails only if memory runs out. index_remove() undoes however much it did. */
bool index_add(struct pool *pool, struct extent *extent, const struct digest *digests);

void index_remove(struct pool *pool, struct extent *extent);

/* The first of the pool's pages with these bytes, or NULL. */
const struct extent_page *index_pages_with(const struct pool *pool, const struct place *place,
                                           struct digest digest);

/* The next three find only sealed extents, and only those in use unless `idle_too`. */

/* An extent with exactly these digests, which are all known, idle or not. Or NULL. */
struct extent *index_find_equal(const struct pool *pool, const struct place *place,
                                const struct digest *digests);

/* Answers FIND. Sets the pages of `reply`, whether or not there is a match. */
struct extent *index_find(const struct pool *pool, const struct find_request *request,
                          const struct digest *digests, bool idle_too, struct find_reply *reply);

/* Answers COVER. */
void index_cover(const struct pool *pool, const struct place *place, const struct digest *digests,
                 bool idle_too, uint8_t *marks);

/* -- Which sizes of allocation the pool has extents of, and which clients count on them -- */

/* Counts the extent towards the allocation that it is offered from, unless it counts towards one of
 * that size already. Fails only if memory runs out. */
bool forecast_add(struct pool *pool, struct extent *extent, const struct holder *holder,
                  const struct offer_request *offer);

void forecast_remove(struct pool *pool, struct extent *extent);

struct predict_reply forecast_predict(const struct pool *pool, struct gpu_id gpu, uint64_t size,
                                      const struct hello_request *client);

/* Until its `expectations` are cleared. Fails only if memory runs out. */
bool forecast_expect(struct holder *holder, struct gpu_id gpu, uint64_t size);

bool forecast_others_expect(const struct pool *pool, const struct holder *holder,
                            const struct extent *extent);
