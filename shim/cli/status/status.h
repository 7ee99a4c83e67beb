/* The forms in which `weightpool status` shows a snapshot. */
#ifndef WEIGHTPOOL_CLI_STATUS_STATUS_H
#define WEIGHTPOOL_CLI_STATUS_STATUS_H

#include "shim/cli/selector.h"
#include "shim/cli/snapshot.h"

/* Raised when a field changes its meaning or goes, not when one is added. */
#define STATUS_JSON_VERSION 1

void status_print_text(const struct snapshot *snapshot);

json_t *status_json(const struct snapshot *snapshot);

void status_print_metrics(const struct snapshot *snapshot);

/* Whether a health probe passes. Each selected process must share at least the fraction `expected`
 * of its weights; a negative one expects nothing. */
bool status_check(const struct snapshot *snapshot, const struct model_selector *selector,
                  double expected, struct failure *failure);

#endif
