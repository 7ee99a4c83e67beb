/* Which sizes of allocation the pool has extents of, and which clients count on them. */
#pragma once

#include "shim/keeper/extent.h"

/* All zero means empty. */
struct forecast {
    struct table sizes, origins;
};

/* Counts the extent towards the allocation that it is offered from, unless it counts towards one of
 * that size already. Fails only if memory runs out. */
bool forecast_add(struct forecast *forecast, struct extent *extent,
                  const struct hello_request *client, const struct offer_request *offer);

void forecast_remove(struct forecast *forecast, struct extent *extent);

struct predict_reply forecast_predict(const struct forecast *forecast, struct gpu_id gpu,
                                      uint64_t size, const struct hello_request *client);

/* `expectations` is one client's, and starts empty. The size must have allocations. Fails only if
 * memory runs out. */
bool forecast_expect(struct forecast *forecast, struct table *expectations, struct gpu_id gpu,
                     uint64_t size);

void forecast_end_expectations(struct forecast *forecast, struct table *expectations);

bool forecast_others_expect(const struct table *own_expectations, const struct extent *extent);
