/* Lets more models than fit take turns. A process that allows it has a thread (this file) that
 * keeps its notice true (notice.h) and carries out its neighbours' orders. Idle, it gives up its
 * memory (sleep.h). Its next submission brings that back (wake.h). idleness.h tells the two apart,
 * at no cost to a launch. space/swap/ moves the bytes.
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, guard.
 *
 * Lock: called without the memory lock. A process sleeps or wakes on one thread at a time, under a
 * mutex that comes before it. */
#ifndef WEIGHTPOOL_SWAP_SWAP_H
#define WEIGHTPOOL_SWAP_SWAP_H

#include "shim/base/common.h"

/* Starts the thread, if the settings allow swapping and it is not running. */
bool swap_start(void);

#endif
