/* Gives back the memory of blocks that the program has freed, while the rest of their slab lives.
 */
#pragma once

#include "shim/gpu/driver.h"
#include "shim/rules/terms.h"

/* Part of a settle. Lets go of the lock, and fails only if the GPU does not come to rest. */
CUresult trim_slabs(struct terms terms);
