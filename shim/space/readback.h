/* Examines pages as they are on the GPU. */
#ifndef WEIGHTPOOL_SPACE_READBACK_H
#define WEIGHTPOOL_SPACE_READBACK_H

#include "shim/rules/page.h"
#include "shim/space/allocation.h"

/* The pages must be mapped. */
CUresult readback_examine(const struct allocation *allocation, uint32_t first, uint32_t end,
                          struct page_facts *facts);

/* These two take mapped bytes of one page. A whole page's digest is the one that it is known by. */
CUresult readback_digest_part(const struct allocation *allocation, CUdeviceptr address, size_t size,
                              struct digest *digest);
bool readback_equals(const struct allocation *allocation, CUdeviceptr address, const void *bytes,
                     size_t size);

/* Frees the host buffer, until the next time. */
void readback_free_buffer(void);

#endif
