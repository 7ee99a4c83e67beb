#ifndef TESTS_SUPPORT_CLOCK_H
#define TESTS_SUPPORT_CLOCK_H

#include <time.h>

// Seconds since some fixed moment.
static inline double clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// The pause between two looks at something that offers no event to wait for.
static inline void clock_pause(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

#endif
