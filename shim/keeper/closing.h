/* Closes extents' descriptors, a few in each turn of the keeper's loop. The last close of one frees
 * its memory under a lock of the driver, so hundreds in a row would outlast a request's deadline.
 */
#pragma once

#include "shim/base/common.h"

/* All zero means that none waits. */
struct closing {
    int *waiting;
    size_t count, capacity;
    unsigned closed; /* in this turn */
};

/* Closes it now, if this turn has not had its fill. */
void closing_add(struct closing *closing, int descriptor);

/* Begins a turn, with those that are waiting. */
void closing_take_turn(struct closing *closing);

/* Closes all. */
void closing_finish(struct closing *closing);
