/* The requests of `weightpool commit`, which each keeper numbers from 1. Needs no lock. */
#ifndef WEIGHTPOOL_SETTLE_COMMIT_REQUESTS_H
#define WEIGHTPOOL_SETTLE_COMMIT_REQUESTS_H

#include "shim/base/common.h"

struct commit_requests {
    uint64_t keeper; /* whose numbers these are */
    uint64_t wanted, done, failed;
};

struct commit_requests commit_requests_read(void);

/* Those that its first keeper counted before this process came were meant for others. */
void commit_requests_note_count(uint64_t keeper, uint64_t count);

/* `served` is what was read before the commit began. It says nothing to a later keeper. */
void commit_requests_note_served(struct commit_requests served, bool succeeded);

static inline bool commit_is_wanted(struct commit_requests requests) {
    return requests.wanted > requests.done;
}

#endif
