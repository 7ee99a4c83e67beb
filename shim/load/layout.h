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

/* A neighbour is loading what these pages are about to get, so their parts give back what is blank.
 */
void layout_defer(struct pages pages);
