/* What a call of the program, or a job of ours, may wait for and use in order to get memory.
 *
 * Sharing lets the program own memory that is not there yet: a deferred allocation, weights that
 * were counted as free, the right to write to shared weights. If the card is full when that memory
 * is needed, pinned host memory backs it, which is slow and right. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum host_use {
    HOST_NEVER,   /* the call may fail: a settle, an export, or a plain allocation */
    HOST_NOT_YET, /* the program owns the memory, but another try may find room on the card */
    HOST_IF_FULL,
    HOST_FIRST, /* the call needs the room that is left on the card for something else */
};

struct terms {
    int64_t deadline; /* of the whole call, for every wait in it */
    enum host_use host;
    bool last;         /* the step will not be tried again */
    bool has_fallback; /* the driver gets the call if the step fails */
};

static inline struct terms terms_with(struct terms terms, enum host_use host) {
    terms.host = host;
    return terms;
}

/* For a job of our own, which may fail. */
static inline struct terms terms_until(int64_t deadline) {
    return (struct terms){.deadline = deadline};
}
