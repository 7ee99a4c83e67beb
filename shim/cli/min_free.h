/* `keep --min-free`: evicts idle extents to keep room for programs outside the pool, in place of
 * outsiders.h. */
#pragma once

#include "shim/base/log.h"

/* Loads NVML, which tells free memory without a context. */
bool min_free_prepare(uint64_t bytes, struct failure *failure);

/* Once the keeper serves. Does nothing unless it was prepared. */
void min_free_start(void);
