/* What a plan needs of each GPU. */
#pragma once

#include "shim/cli/plan/plan.h"

/* One rank of a stage, on its GPU. */
struct tenant {
    const struct stage *stage;
    size_t rank;
    uint64_t weights_bytes;    /* of this rank */
    uint64_t budget_bytes;     /* of each replica */
    const struct stage *owner; /* the first stage here with these weights, which pays for them */
};

struct load {
    uint64_t limit_bytes;
    uint64_t weights_bytes, private_bytes;
    uint64_t total_bytes, unshared_bytes; /* with and without sharing */
    uint64_t swapped_bytes;               /* of models that wait in host memory, beside the total */
    uint64_t room_bytes;                  /* up to the limit and its tolerance */
    bool fits;
    size_t tenant_count;
    struct tenant *tenants;
};

struct placement {
    const struct plan *plan;
    bool fits;
    struct load loads[MAX_GPUS]; /* one for each card of the plan */
};

/* The plan must be complete, and must outlive the result. */
struct placement *placement_create(const struct plan *plan);

void placement_destroy(struct placement *placement);

/* How many more replicas fit on all of the stage's GPUs, if nothing else grows. UNKNOWN for a stage
 * without a budget. */
int64_t placement_more_replicas(const struct placement *placement, const struct stage *stage);

bool stage_shares_first_gpu(const struct stage *sender, const struct stage *target);
