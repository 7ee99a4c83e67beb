/* Which models the extents belong to, which of those are ready, and what their clients hold in
 * common. A model is kept GPU by GPU, and for as long as it has an extent there. */
#pragma once

#include "shim/keeper/pool.h"

/* One more client of the model holds the extent. Fails only if memory runs out. */
bool models_hold(struct pool *pool, struct extent *extent, const struct hello_request *client);

/* One fewer does. The extent goes on belonging to the model. */
void models_let_go(struct extent *extent, struct digest model);

/* The extent leaves the pool. */
void models_remove(struct pool *pool, struct extent *extent);
/* The extent takes the place of another, also in the models that are ready. */
void models_inherit(struct extent *extent, const struct extent *replaced);

bool models_include(const struct extent *extent, struct digest model);

/* Answers READY. */
void models_declare_ready(struct pool *pool, const struct holder *holder);

/* Says whether the client's model is ready and idle, and adds the bytes that any of its clients
 * holds to `own_model_bytes`. */
void models_add_usage(const struct pool *pool, const struct hello_request *client,
                      struct gpu_id gpu, struct usage_reply *usage);

/* Each returns the number of rows that it filled. The second has one for each client and GPU on
 * which that holds anything. */
uint32_t models_list(const struct pool *pool, uint64_t skip, struct model_listing *rows,
                     uint32_t capacity);
uint32_t models_list_holders(const struct pool *pool, uint64_t skip, struct holder_listing *rows,
                             uint32_t capacity);
