/* Which sizes of allocation the pool has extents of, and which clients count on them. */
#pragma once

#include "shim/keeper/pool.h"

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
