/* Processes that begin to load the same bytes at once meet here, whatever they call their model and
 * whichever load of theirs it is. One goes on. The others give back the blank memory that they
 * were about to fill, wait for its load to end, and then find their bytes in the pool. */
#pragma once

#include <stddef.h>

#include "shim/space/allocation.h"

/* Notes a first upload of whole pages. Returns whether it makes this a load. */
bool meeting_is_due(const struct allocation *allocation, size_t size, bool is_deferred);

/* Called without the lock. `pages` are about to get `bytes`. Returns whether it has waited, after
 * which they may be deferred. With deferred pages it never leads, but still waits for a leader:
 * it would otherwise overtake that one, and upload the rest beside it. */
bool meeting_attend(struct pages pages, uint64_t serial, const char *bytes, bool is_deferred);
