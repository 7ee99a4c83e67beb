/* Gives up GPU memory. */
#ifndef WEIGHTPOOL_SWAP_SLEEP_H
#define WEIGHTPOOL_SWAP_SLEEP_H

#include "shim/sync/device.h"

struct given {
    uint64_t bytes;
    uint64_t still_used_bytes; /* the part that other processes have yet to give up */
};

/* Swaps out at least that much if it can, and stops at the program's next submission. Needs the
 * lock, and lets others have it between steps. */
struct given sleep_on(struct device *device, uint64_t bytes);

#endif
