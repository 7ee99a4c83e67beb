/* Gives back the memory of blocks that the program has freed, while the rest of their slab lives.
 */
#ifndef WEIGHTPOOL_SETTLE_TRIM_H
#define WEIGHTPOOL_SETTLE_TRIM_H

#include "shim/gpu/driver.h"
#include "shim/rules/terms.h"

/* Part of a settle. Lets go of the lock, and fails only if the GPU does not come to rest. */
CUresult trim_slabs(struct terms terms);

#endif
