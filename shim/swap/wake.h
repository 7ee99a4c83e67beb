/* Brings host memory back to the GPU: what was swapped out, and what found the card full.
 *
 * One process at a time does so on a GPU, or two that wake at once would get half of it each. It
 * takes that turn only when the room can be had, and holds no other's lock while it waits. */
#ifndef WEIGHTPOOL_SWAP_WAKE_H
#define WEIGHTPOOL_SWAP_WAKE_H

#include "shim/sync/device.h"

enum urgency {
    WAKE_IF_ROOM,  /* nobody is waiting for it */
    WAKE_AT_ONCE,  /* it takes what it can get now */
    WAKE_PATIENTLY /* it first waits for neighbours that will soon have been idle for long enough */
};

/* Needs the lock, and lets go of it meanwhile. What finds no room stays in host memory. */
void wake_on(struct device *device, enum urgency urgency, int64_t deadline);

static inline bool wake_is_due(const struct device *device) {
    return device->swapped_bytes || device->host_bytes;
}

#endif
