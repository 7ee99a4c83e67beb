/* Examines pages as they are on the GPU. */
#ifndef WEIGHTPOOL_SPACE_READBACK_H
#define WEIGHTPOOL_SPACE_READBACK_H

#include "shim/rules/page.h"
#include "shim/space/allocation.h"

/* Examines the whole, mapped pages at these addresses. The gate is open. The lock is what keeps the
 * pages mapped and the context alive, so callers give it at most readback_batch_pages(). */
CUresult readback_digest(const struct device *device, const CUdeviceptr *addresses, size_t count,
                         struct page_facts *facts);

/* At least a cell's, and at most MAX_ITEMS. */
static inline uint32_t readback_batch_pages(void) {
    return (uint32_t)MIN(DIGESTED_AT_ONCE >> arena.page_shift, MAX_ITEMS);
}

/* These two take mapped bytes of one page. A whole page's digest is the one that it is known by. */
CUresult readback_digest_part(const struct allocation *allocation, CUdeviceptr address, size_t size,
                              struct digest *digest);
bool readback_equals(const struct allocation *allocation, CUdeviceptr address, const void *bytes,
                     size_t size);

/* Frees the host buffer, until the next time. */
void readback_free_buffer(void);

#endif
