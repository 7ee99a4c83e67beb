/* Shows what a replay found. */
#pragma once

#include "shim/cli/report/replay.h"

#define REPORT_JSON_VERSION 1

/* Replicas of one model on one GPU are shown once, by the one with the most to share. Without
 * `replicas`, it shows a few usual numbers of them. */
void summary_print(struct portrait *portraits, size_t count, uint64_t replicas);

json_t *summary_json(const struct portrait *portraits, size_t count, uint64_t replicas);
