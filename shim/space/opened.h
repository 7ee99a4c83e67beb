/* An allocation that is another process's memory, opened through an IPC handle. */
#pragma once

#include "shim/client/requests.h"
#include "shim/space/allocation.h"

/* Without extents, and hidden from other threads until opened_finish(). NULL without room. */
struct allocation *opened_begin(struct device *owner, CUcontext context, size_t size);

/* Maps one of the exporter's extents, writable. Takes over its descriptor. */
CUresult opened_add_extent(struct allocation *allocation, const struct found *found);

/* All its pages are mapped. `secret` is that of its handle. */
void opened_finish(struct allocation *allocation, struct digest secret);

/* The program may open a handle several times, and closes it as often. */
void opened_retain(struct allocation *allocation);
CUresult opened_close(struct allocation *allocation);

/* It is a slab, of which the program gets this block. */
void opened_narrow(struct allocation *allocation, uint32_t block_size, uint32_t index);
