/* First writes from the host: digested, and skipped where the pool has them. */
#ifndef WEIGHTPOOL_CALLS_COPIES_UPLOAD_H
#define WEIGHTPOOL_CALLS_COPIES_UPLOAD_H

#include "shim/rules/pieces.h"

struct upload;

/* The part of a write that lies in one page. `offset` is from the start of the allocation. */
struct piece upload_piece(size_t offset, size_t size, uint32_t index);

/* After the driver's copy, outside the gate and without the lock. */
void upload_finish(struct upload *upload);

#endif
