/* Changes what backs an allocation just before an upload, while that is still cheap. If the GPU is
 * busy or the card is full, all stays as it is. */
#pragma once

#include "shim/space/allocation.h"

/* - If a launch has backed an allocation that was deferred for a live neighbour's, and now its
 * first upload comes after all, what still holds nothing but zeros is deferred again, until the
 * next launch.
 * - If a replica's uploads go on after a stall that a settle took for their end, the same holds for
 *   the rest, and the extent that was cut short leaves the pool.
 * - A long handle of the program that holds only zeros goes, and extents take its place.
 * - If the upload begins a large tensor, extents will be cut at the tensor's bounds when they are
 *   sealed. A model that differs in that tensor then shares all around it. */
void layout_prepare(struct allocation *allocation, CUdeviceptr address, size_t size);

/* Processes that begin to load the same bytes at once meet here, whatever they call their model and
 * whichever load of theirs it is. One goes on. The others give back the blank memory that they
 * were about to fill, wait for its load to end, and then find their bytes in the pool. */

/* Notes a first upload of whole pages. Returns whether it makes this a load. */
bool meeting_is_due(const struct allocation *allocation, size_t size, bool is_deferred);

/* Called without the lock. `pages` are about to get `bytes`. Returns whether it has waited, after
 * which they may be deferred. With deferred pages it never leads, but still waits for a leader:
 * it would otherwise overtake that one, and upload the rest beside it. */
bool meeting_attend(struct pages pages, uint64_t serial, const char *bytes, bool is_deferred);
