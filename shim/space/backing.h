/* Gives absent pages memory. That replaces no mapping, so it needs no drain. A kernel may still
 * store there through a pointer that we cannot see. That store has to fault or to last, so memory
 * is filled elsewhere, and mapped at its address only when its contents are final. */
#pragma once

#include "shim/space/extent.h"

/* Memory for weights does not count against the memory limit. */
enum purpose {
    FOR_WEIGHTS,
    FOR_USE
};

/* Makes the absent ones among these pages real, with whatever has been written to them and zeros
 * elsewhere. A held extent is given up as a whole. */
CUresult backing_realise(struct allocation *allocation, uint32_t first, uint32_t end,
                         enum purpose purpose, struct terms terms);

CUresult backing_realise_all(struct allocation *allocation, struct terms terms);

/* Backs pages that the program has not been given yet, and so can be filled where they lie. */
CUresult backing_realise_new(struct pages pages, enum purpose purpose, struct terms terms);
/* The same with one handle, which it takes over if it succeeds. */
CUresult backing_adopt_new(struct pages pages, vmm_handle handle);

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
                              enum reason reason, struct terms terms);

/* The same for all of an allocation, which then keeps its handles for good. */
CUresult backing_pin(struct allocation *allocation, struct terms terms);
