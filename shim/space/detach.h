/* Makes read-only extents private and writable at the same address. */
#ifndef WEIGHTPOOL_SPACE_DETACH_H
#define WEIGHTPOOL_SPACE_DETACH_H

#include "shim/space/allocation.h"

/* Pages of an allocation. Every extent that has one of them is meant. */
struct detachment {
    struct allocation *allocation;
    uint32_t first, end;
    const char *kernel; /* that may write, or NULL for a write that is certain */
};

/* The size of the read-only extents. */
size_t detach_bytes(struct detachment detachment);

/* Those that this process alone uses, at no cost in memory. Needs a drained GPU. */
void detach_in_place(struct detachment detachment);

/* All of them. Needs a drained GPU. */
CUresult detach_by_copy(struct detachment detachment, int64_t deadline);

/* Drains, and does both. */
CUresult detach_for_write(struct allocation *allocation, uint32_t first, uint32_t end,
                          int64_t deadline);

#endif
