/* Gives up GPU memory. The process first falls asleep, so that its GPU stays at rest and host
 * memory is pinned, filled and mapped side by side. All of this needs the lock, and lets others
 * have it between steps. */
#pragma once

#include "shim/arbiter/ledger.h"
#include "shim/sync/device.h"

/* Carries out an order to yield, to pause or to sleep. */
struct answer sleep_obey(const struct order *order);

/* Falls asleep if the process has been idle for its idle time. */
void sleep_if_idle(void);

/* A sleeper swaps out at least that much if it can. */
void sleep_give_back(struct device *device, uint64_t bytes);

/* Until then, a process that runs without the memory that it gave up leaves it where it is. */
extern int64_t sleep_rests_until;
