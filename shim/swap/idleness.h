/* Since when the process has had no work for the GPU. None of this needs the lock.
 *
 * A launch reads no clock. Each tick sets a flag of the gate, which the next submission clears. */
#pragma once

#include "shim/base/common.h"

/* Called by the swap thread, with the lock. */
void idleness_tick(void);

/* A submission has found a flag of the gate set. */
void idleness_note_work(void);

/* Counts the idle time as over until the next submission, for `weightpool sleep`. */
void idleness_waive(void);

/* Whether nothing was submitted since the last tick or waiver. */
bool idleness_is_unbroken(void);

struct idleness {
    int64_t used_at, ready_at; /* as in a standing */
    bool working;
};

struct idleness idleness_read(void);

bool idleness_allows_swap(void);
