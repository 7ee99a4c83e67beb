/* An idle extent may have been written since it was offered, and a dead owner's kernels may still
 * run. So it is copied, and the copy is digested. Until its pages have matched, the copy is held
 * and not mapped, so no kernel can change it and none can see what else the old owner had there. */
#pragma once

#include "shim/space/extent.h"

/* The held copy, for the reply's pages, or NULL if there is no room. Destroys `old`. */
struct extent *taking_copy(struct allocation *allocation, struct extent *old,
                           const struct find_reply *reply, struct terms terms);
/* Gives a page of such a copy other bytes, which have that digest. */
CUresult taking_overwrite(struct allocation *allocation, struct extent *taken, uint32_t index,
                          const void *bytes, struct digest digest);
