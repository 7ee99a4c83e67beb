/* Whether a program without the preload has come to a GPU, from one look at it to the next.
 *
 * The driver lists the GPU's processes, by numbers that may be of another pid namespace. So they
 * are only counted: each member that has announced itself explains one new process. In a container
 * the list may be empty. Then a fall of free memory tells, as long as no member can have caused it.
 */
#pragma once

#include "shim/base/common.h"

#define MOST_NUMBERS 1024

struct numbers {
    uint32_t items[MOST_NUMBERS];
    size_t count;
};

struct gpu_look {
    int64_t time;
    struct numbers processes, members;
    /* These count only if no process is listed. */
    uint64_t free_bytes, pool_bytes;
    bool members_rest; /* each is known to have no work */
};

/* All zero before the first look, which finds no arrival. */
struct arrivals {
    struct gpu_look last;
    size_t awaited; /* members whose contexts are not listed yet */
    int64_t awaited_until;
    uint64_t fell_from; /* the free bytes before a fall that the last look saw, or 0 */
};

bool arrivals_note(struct arrivals *arrivals, const struct gpu_look *look);
