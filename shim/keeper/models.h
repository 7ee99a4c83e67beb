/* Which models the extents belong to, and which of those are ready. A model is kept GPU by GPU, and
 * for as long as it has an extent there. */
#pragma once

#include "shim/keeper/extent.h"

/* All zero means empty. */
struct models {
    struct table on_gpus;
    uint64_t declarations;
};

/* One more client of the model holds the extent. Fails only if memory runs out. */
bool models_hold(struct models *models, struct extent *extent, struct digest model,
                 const char label[LABEL_CAPACITY]);

/* One fewer does. The extent goes on belonging to the model. */
void models_let_go(struct extent *extent, struct digest model);

/* The extent leaves the pool. */
void models_remove(struct models *models, struct extent *extent, bool ends_readiness);
/* The extent takes the place of another, also in the models that are ready. */
void models_inherit(struct extent *extent, const struct extent *replaced);

bool models_include(const struct extent *extent, struct digest model);

/* How many clients of the model hold it. */
uint64_t models_holders(const struct extent *extent, struct digest model);

/* READY is one models_begin_ready(), then models_add_ready() for each extent the client holds. */
void models_begin_ready(struct models *models);
void models_add_ready(const struct models *models, struct extent *extent, struct digest model);

bool models_is_ready(const struct models *models, struct gpu_id gpu, struct digest model);

/* The bytes that any client of the model holds. */
uint64_t models_held_bytes(const struct models *models, struct gpu_id gpu, struct digest model);

/* Returns the number of rows that it filled. */
uint32_t models_list(const struct models *models, int64_t now, uint64_t skip,
                     struct model_listing *rows, uint32_t capacity);

/* Whether any of its extents is idle, and not sealed unless `sealed_too`. */
bool models_is_idle(const struct models *models, struct gpu_id gpu, struct digest model,
                    bool sealed_too);
