/* The extents that this process could give up. Needs the lock, and the list is good while that is
 * held. */
#pragma once

#include "shim/space/extent.h"

struct candidate {
    struct allocation *allocation;
    struct extent *extent;
    /* The processes that map it, or 0 if one of them will not give it up. */
    uint8_t users;
};

struct candidates {
    struct candidate *items;
    size_t count;
};

/* As `by`: all users count that have an idle time, busy or not. */
#define ANY_TIME (FOREVER - 1)

/* Declares the list for one GPU, with the users that are idle `by` that time. It is in the order in
 * which they should go: weights that come free at once, since they are copied only the first time;
 * then private memory; then weights that others must give up too; last, those that must stay. */
#define CANDIDATES_SCOPE(name, device, by)                                                         \
    SCOPED(candidates_free) const struct candidates name = candidates_list(device, by)

struct candidates candidates_list(const struct device *device, int64_t by);
void candidates_free(const struct candidates *candidates);
