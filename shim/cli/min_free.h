/* `keep --min-free`: evicts idle extents for programs outside the pool, which cannot ask for room.
 * It is a thread that talks to the keeper as a command does, since a call into NVML may hang. */
#ifndef WEIGHTPOOL_CLI_MIN_FREE_H
#define WEIGHTPOOL_CLI_MIN_FREE_H

#include "shim/base/log.h"

/* Loads NVML, which tells free memory without a context. */
bool min_free_prepare(uint64_t bytes, struct failure *failure);

/* Once the keeper serves. Does nothing unless it was prepared. */
void min_free_start(void);

#endif
