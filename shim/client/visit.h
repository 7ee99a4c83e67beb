/* For a process that is no client: asks the keeper one question, and hangs up. It makes no file,
 * starts no keeper, and keeps none alive. Thread-safe. */
#pragma once

#include "shim/arbiter/protocol.h"

/* The answer of an empty pool, unless a keeper gives one within VISIT_DEADLINE. */
struct usage_reply visit_usage(const char *path, struct digest model, struct gpu_id gpu);
