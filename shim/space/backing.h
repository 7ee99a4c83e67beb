/* Gives absent pages memory. Nothing can be using them, so none of this needs a drain. */
#ifndef WEIGHTPOOL_SPACE_BACKING_H
#define WEIGHTPOOL_SPACE_BACKING_H

#include "shim/space/extent.h"

/* Memory for weights does not count against the memory limit. */
enum purpose {
    FOR_WEIGHTS,
    FOR_USE
};

/* Makes the absent ones among these pages real, with whatever has been written to them and zeros
 * elsewhere. A held extent is given up as a whole. */
CUresult backing_realise(struct allocation *allocation, uint32_t first, uint32_t end,
                         enum purpose purpose, int64_t deadline);

CUresult backing_realise_all(struct allocation *allocation, int64_t deadline);

/* Before a held extent is given up: reads the pieces that its pages have borrowed into their
 * buffers. */
CUresult backing_fetch_borrowed(struct allocation *allocation, const struct extent *held);

/* Maps a held extent whose pages have all matched. */
CUresult backing_attach(struct allocation *allocation, struct extent *held);

/* The one exception: it needs a drained GPU. Leaves a private extent that holds only zeros to
 * detach_tidy(). */
void backing_defer_again(struct allocation *allocation, struct extent *extent);

/* Backs, detaches, and makes these pages mutable. */
CUresult backing_make_mutable(struct allocation *allocation, uint32_t first, uint32_t end,
                              enum reason reason, int64_t deadline);

/* The same for all of an allocation, which then keeps its handles for good. */
CUresult backing_pin(struct allocation *allocation, int64_t deadline);

#endif
