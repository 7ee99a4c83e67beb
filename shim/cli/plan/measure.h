/* The size of a model's weights on disk. */
#pragma once

#include "shim/base/log.h"

/* `path` is a GGUF file, any part of a split one, a safetensors file or a folder of those. */
bool measure_weights(const char *path, uint64_t *bytes, struct failure *failure);
