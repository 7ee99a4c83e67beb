/* Gets orphans, the shared extents of a keeper that has died, to the next keeper on a full card.
 *
 * A settle does that where it can: an extent's maker commits it again, and any other user a copy.
 * Without a maker or room, all users move the same orphan to host memory. That frees it, the first
 * to come back commits it, and the others attach it. All of this needs the lock. */
#pragma once

#include "shim/sync/device.h"

void orphans_describe(const struct device *device, struct ledger_gpu *row);

/* A job. Returns when it is next due. */
int64_t orphans_tend(void);
