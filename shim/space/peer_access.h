/* Lets the program's other GPUs reach our memory.
 *
 * cuCtxEnablePeerAccess does not cover VMM memory, and even a plain copy between GPUs needs access.
 * So every GPU that has a context, and that the hardware connects, gets it. peer_copy.c
 * serves the others. */
#pragma once

#include "shim/base/common.h"

void peer_access_update(void);

/* Whether the program uses a GPU that cannot reach some of our memory. */
extern _Atomic bool peer_access_is_partial;
