#pragma once

#include "shim/base/clock.h"

// The pause between two looks at something that offers no event to wait for.
static inline void clock_pause(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}
