/* Memory that is exposed to other GPUs, devices and processes. */
#pragma once

#include "shim/client/requests.h"
#include "shim/space/allocation.h"

/* Lets the program's other GPUs reach our memory.
 *
 * cuCtxEnablePeerAccess does not cover VMM memory, and even a plain copy between GPUs needs access.
 * So every GPU that has a context, and that the hardware connects, gets it. peer_copy.c serves the
 * others. */

void peer_access_update(void);

/* Whether the program uses a GPU that cannot reach some of our memory. */
extern _Atomic bool peer_access_is_partial;

/* Memory that another device or process addresses directly, where no hook sees it. Host memory
 * cannot stand in for that, so a full card gives out-of-memory. */

/* Gives the allocation the private handles that it keeps until it is freed. They are fit for export
 * too, since a range that was registered for DMA cannot be remapped for a later export. */
CUresult pinning_prepare(struct allocation *allocation, struct terms terms);

/* The same, for an IPC handle. */
CUresult pinning_export(struct allocation *allocation, struct terms terms);

/* weightpool_exclude(): makes these pages private, and never takes them for weights again. */
CUresult pinning_exclude(struct allocation *allocation, uint32_t first, uint32_t end,
                         struct terms terms);

/* CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, which the program may ask for again. */
void pinning_note_sync_memops(struct allocation *allocation, bool enabled);

/* An allocation that is another process's memory, opened through an IPC handle. */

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
