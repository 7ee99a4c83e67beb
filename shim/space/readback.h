/* Examines pages as they are on the GPU. */
#ifndef WEIGHTPOOL_SPACE_READBACK_H
#define WEIGHTPOOL_SPACE_READBACK_H

#include "shim/rules/page.h"
#include "shim/space/allocation.h"

/* The pages must be mapped. */
CUresult readback_examine(const struct allocation *allocation, uint32_t first, uint32_t end,
                          struct page_facts *facts);

/* Frees the host buffer, until the next time. */
void readback_free_buffer(void);

#endif
