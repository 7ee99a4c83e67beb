/* Moves extents from host memory back to the GPU, when it has room again. */
#ifndef WEIGHTPOOL_SETTLE_MOVE_BACK_H
#define WEIGHTPOOL_SETTLE_MOVE_BACK_H

#include "shim/base/common.h"

/* Moves one, if any can be moved. Returns whether it did. It is a step of a settle. */
bool move_back_one(void);

#endif
