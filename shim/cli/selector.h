/* What a user's --model and --gpu stand for. */
#pragma once

#include "shim/arbiter/protocol.h"
#include "shim/cli/cli.h"

/* All zero selects every model. */
struct model_selector {
    char text[PATH_MAX];
    struct digest path_key; /* if the text names a model's file or folder */
};

/* From the option just found. Exits if that is empty. */
void model_selector_parse(struct model_selector *selector, const struct cli_arguments *arguments);

/* Looks at the file again, which may have been downloaded meanwhile. */
void model_selector_refresh(struct model_selector *selector);

bool model_selector_matches(const struct model_selector *selector, struct digest key,
                            const char label[LABEL_CAPACITY]);

/* The GPU that the option just found names: by its UUID, or by its index as CUDA counts in this
 * environment. Exits if there is none. */
struct gpu_id gpu_selector_parse(const struct cli_arguments *arguments);
