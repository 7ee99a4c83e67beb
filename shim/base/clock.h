/* Monotonic time in milliseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define SECOND INT64_C(1000)
/* Small enough to add to any time. */
#define FOREVER (INT64_MAX / 4)

static inline int64_t clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000000;
}

static inline struct timespec clock_timespec(int64_t time) {
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND * 1000000};
}

/* The same clock, for measuring. */
static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A signal may cut it short, so callers loop on a deadline. */
static inline void clock_sleep(int64_t duration) {
    struct timespec span = clock_timespec(duration);
    nanosleep(&span, NULL);
}
