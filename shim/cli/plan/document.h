/* Loads one YAML document, within limits that keep the time short whatever the bytes. */
#pragma once

#include <yaml.h>

#include "shim/cli/plan/plan.h"

#define MAX_DOCUMENT_SIZE MIB
#define MAX_LEVELS 32
#define MAX_ANCHORS 1000
#define MAX_EXPANSIONS 10000 /* keys and values that are reached through aliases */

/* On success the document has a root and no cycle, and the caller deletes it. */
bool document_load(yaml_document_t *document, const void *bytes, size_t size,
                   struct plan_error *error);

static inline size_t node_line(const yaml_node_t *node) {
    return node->start_mark.line + 1;
}

/* Whether it is empty, `~` or `null`. */
bool node_is_null(const yaml_node_t *node);

/* NULL for a list, a mapping, or a scalar with a NUL inside. */
const char *node_text(const yaml_node_t *node);
