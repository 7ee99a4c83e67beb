/* Gets a turn for the memory that this process has on the host, and brings it back. What was
 * swapped out comes back whole, on all GPUs, or not at all: a part would be of little use, and
 * would take the margin of whoever holds the card. What stands in comes back as there is room.
 *
 * Each call is a job, does what can be done now, and returns when more may be. So the process can
 * yield to those ahead of it while it waits. */
#pragma once

#include "shim/sync/device.h"

/* For a submission. The wake is over when the process no longer sleeps. If no turn could come, it
 * then runs from host memory. */
int64_t wake_for_work(void);

/* For `weightpool wake`. If no turn can come, the process sleeps on. */
void wake_by_order(struct gpu_id gpu);

/* For the worker. */
int64_t wake_tend(void);
