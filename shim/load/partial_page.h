/* Pages that arrive in pieces.
 *
 * One with only small gaps left counts as whole, but is completed as late as possible: the next
 * tensor often starts in the last bytes of a page. */
#pragma once

#include "shim/load/recall.h"
#include "shim/space/allocation.h"

/* Whether this would be the first write to these bytes, of a page that is not complete. */
bool partial_page_accepts(const struct allocation *allocation, uint32_t index, struct piece piece);

/* Records a first write. Sets *absorbed if the page was absent, so that
 * the write must not reach the GPU. On failure nothing is recorded. */
CUresult partial_page_record(struct allocation *allocation, uint32_t index,
                             const struct source *source, bool *absorbed, struct terms terms);

/* Completes those of these pages that are whole. */
CUresult partial_pages_complete(struct allocation *allocation, uint32_t first, uint32_t end,
                                struct terms terms);

/* Completes its whole pages, which may match, and then backs what is still absent. */
CUresult partial_pages_realise_all(struct allocation *allocation, struct terms terms);

/* Completes whole pages everywhere, and makes real what is partly written or partly matched. */
CUresult partial_pages_flush(struct terms terms);

/* The same when a load seems over. An allocation that awaits its uploads is left to a launch. */
CUresult partial_pages_flush_begun(struct terms terms);

/* Frees the buffers of real pages, once no more pieces are expected. */
void partial_pages_free_buffers(void);

/* Completes a page that has all its bytes, if that had to wait for another process. */
CUresult partial_page_complete_if_full(struct allocation *allocation, uint32_t index,
                                       struct terms terms);

/* Whether it counts as whole once the load is over. PyTorch leaves gaps between small tensors, and
 * gives a large one the rest of its block. A tensor that is put there later makes the page private.
 */
bool partial_page_may_stay_so(const struct page_buffer *page_buffer);

/* Whether the pool's page that is held for it has just these pieces, so that no more is to come. */
bool partial_page_equals_held(struct page_buffer *page_buffer);
