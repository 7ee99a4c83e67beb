/* How much of a process's memory is weights, and what would help to share the rest. The log and
 * `weightpool status` both ask here, so they agree. */
#pragma once

#include "shim/base/common.h"
#include "shim/rules/reason.h"

struct holdings {
    uint64_t pooled; /* mapped from the pool */
    uint64_t sent;   /* for its models and not for requests: uploaded, or found in the pool */
    uint64_t copied; /* the part of REASON_REWRITTEN that a commit would take for weights */
    uint64_t unshared[REASON_COUNT];
    bool has_tensors;   /* it reports their bounds, so it is PyTorch */
    bool finds_weights; /* WEIGHTPOOL_FIND=auto, with the guard on */
};

/* Private memory that holds weights. Caches, workspaces and unused space do not count. */
uint64_t holdings_private_weights(const struct holdings *holdings);

/* Whether weights that its kernels make are shared without its help. */
static inline bool holdings_are_searched(const struct holdings *holdings) {
    return holdings->has_tensors && holdings->finds_weights;
}

/* Whether that much is worth a remedy or a warning, beside what is in the pool. */
static inline bool holdings_notice(const struct holdings *holdings, uint64_t bytes) {
    return bytes && bytes >= holdings->pooled / 10;
}

/* NULL if nothing would help, or if that memory is unlikely to be weights. */
const char *advice_on_reason(const struct holdings *holdings, enum reason reason);

/* Completes "... is a second copy, because". `others_pooled` is the size of the first copy. */
const char *advice_on_layout(const struct holdings *holdings, uint64_t others_pooled);

/* "64 MiB is managed memory; 2 MiB ...; what would help: ...", the largest reasons first. */
void advice_list_reasons(char *out, size_t capacity, const struct holdings *holdings,
                         bool with_remedy);
