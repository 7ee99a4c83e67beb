/* Decides which GPUs are visible, and joins what the two libraries say of each. */
#pragma once

#include "shim/cli/gpus/gpu.h"

#define MASK_VARIABLE "CUDA_VISIBLE_DEVICES"

/* Fills `visible` by ordinal, and returns their number. The driver has applied the mask itself, so
 * `mask` (NULL if unset) counts only where the driver gave no list. */
size_t visible_gpus(const struct findings *cuda, const struct findings *nvml, const char *mask,
                    struct gpu visible[MAX_GPUS]);
