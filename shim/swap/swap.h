/* Lets more models than fit take turns, by rules/turns.h. In a process that allows it, the worker
 * keeps its notice true (notice.h), and gives up its memory when a neighbour orders that (sleep.h).
 * Its next submission waits for a turn, and brings the memory back (wake.h). What a full card has
 * sent to host memory comes back the same way, in any process. space/swap/ moves the bytes.
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, guard.
 *
 * Lock: each function here is a job (sync/lock.h), and needs the memory lock. */
#pragma once

#include "shim/arbiter/ledger.h"
#include "shim/sync/device.h"

/* Has submissions watched, if the settings allow swapping. Needs no lock. */
void swap_start(void);
/* How much it has of a dead keeper's extents. It is no job. */
void orphans_describe(const struct device *device, struct ledger_gpu *row);
struct answer swap_carry_out(const struct order *order);
/* Does what is due, and returns when more will be. */
int64_t swap_tend(void);
