/* Turns runs of pages into extents of the pool, many in each closing of the gate.
 *
 *   closing n:    seal, after a copy if the run is not one extent
 *   gate open:    digest what nothing can change any more, and offer it to the keeper
 *   closing n+1:  attach the pool's copy if it has one, or unseal after a failure
 *
 * The lock is let go in between. A run that the program has touched meanwhile is dropped, and waits
 * for the next settle. */
#pragma once

#include "shim/space/allocation.h"

/* Pages that are to become one extent. They cross a cell's edge only if they are in the pool. */
struct run {
    struct allocation *allocation;
    uint32_t first, end;
    bool in_pool;
    bool stays_writable; /* it only gets an extent that can be offered */
    bool has_twin;       /* another offer has some of its bytes */
};

/* Whether a page is uploaded, mapped, and neither the pool's nor set aside. */
bool page_is_candidate(const struct allocation *allocation, uint32_t index);

void run_leave_private(struct run run, enum reason reason);

/* Adds the run, or leaves it private. Fails if batch_advance() has to come first. */
bool batch_add(struct run run, struct terms terms);

/* One closing and what follows it. Fails only if the GPU does not come to rest. */
CUresult batch_advance(void);

/* Advances until the batch is empty. Drops it after a failure, which may be `result` itself. */
CUresult batch_finish(CUresult result);
