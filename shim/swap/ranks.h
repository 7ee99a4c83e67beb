/* Keeps the ranks of a server, which are processes on different GPUs, on the card together or off
 * it together. rules/turns.h says why. */
#pragma once

#include "shim/base/common.h"

/* Orders the others to fall asleep too. */
void ranks_order_pause(void);
/* Whether they all have, within a drain's time. One that has not may be waiting for this rank in a
 * kernel. Needs the lock, and lets go of it meanwhile. */
bool ranks_await_pause(void);

/* Whether another waits for a turn, so that this one has to wake as well. */
bool ranks_are_waking(void);
/* Whether this one may go on. Rings those that have yet to notice its wait. */
bool ranks_are_back(void);
