/* Compares a deferred page's first contents with the pool's. */
#pragma once

#include "shim/rules/page.h"
#include "shim/space/allocation.h"

/* The page is absent, and blank or partial. If the pool has it, it becomes UPLOADED without a copy:
 * by then this process holds the extent, so the bytes cannot go away. Otherwise it is backed, and
 * the caller goes on as with any real page. RESULT_OFFERED changes nothing. `bytes` are the page's.
 */
CUresult match_page(struct allocation *allocation, uint32_t index, struct page_facts facts,
                    const void *bytes, bool *matched, struct terms terms);

/* The error of a strict reader whose weights the pool does not have. CUDA_SUCCESS for others. */
CUresult match_missed(void);
