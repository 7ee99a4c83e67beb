/* The words that start a stage's server as the plan says. */
#pragma once

#include <jansson.h>

#include "shim/cli/plan/plan.h"

/* A JSON array: env CUDA_VISIBLE_DEVICES=0 weightpool run --model tts --memory-limit 10% -- */
json_t *prefix_words(const struct plan *plan, const struct stage *stage);

/* The words as one line for a POSIX shell. The caller frees it. */
char *prefix_quote(const json_t *words);
