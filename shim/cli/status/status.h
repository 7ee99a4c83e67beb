/* The forms in which `weightpool status` shows a snapshot. */
#pragma once

#include "shim/cli/selector.h"
#include "shim/cli/snapshot.h"
#include "shim/cli/status/cards.h"
#include "shim/rules/advice.h"

/* Raised when a field changes its meaning or goes, not when one is added. */
#define STATUS_JSON_VERSION 1

/* One process on one GPU. */
struct sharing {
    struct holdings holdings;
    bool known;      /* the rest is, which takes a keeper */
    uint64_t common; /* in the pool, and used more than once */
    uint64_t apart;  /* in the pool, and no part of its model's most widely held copy */
    const struct ledger_row *main_copy; /* a process that holds that copy, or NULL */
    uint64_t main_pooled;               /* the size of that copy */
};

struct sharing status_sharing(const struct snapshot *snapshot, const struct ledger_row *row,
                              const struct ledger_gpu *gpu);

/* Says how much is held apart, and the likely cause. */
void status_explain_layout(const struct sharing *sharing, struct failure *line);

static inline double status_seconds(int64_t time) {
    return (double)time / SECOND;
}

/* The process on that GPU, or NULL. */
const struct ledger_gpu *status_row_on(const struct ledger_row *row, struct gpu_id gpu);

/* Lists the models that are wholly swapped out, too. */
void status_add_swapped_models(struct snapshot *snapshot);
/* How much of the model the pool lacks because its processes have swapped it out. */
uint64_t status_swapped_bytes(const struct snapshot *snapshot, const struct model_listing *model);

void status_print_bars(const struct snapshot *snapshot, const struct cards *cards);

void status_print_text(const struct snapshot *snapshot, const struct cards *cards);

json_t *status_json(const struct snapshot *snapshot, const struct cards *cards);

/* It serves a scrape, so it must not exit. */
void status_print_metrics(const struct snapshot *snapshot, const struct cards *cards);

/* Whether a health probe passes. Each selected process must share at least the fraction `expected`
 * of its weights; a negative one expects nothing. */
bool status_check(const struct snapshot *snapshot, const struct model_selector *selector,
                  double expected, struct failure *failure);
