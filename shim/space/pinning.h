/* Memory that another device or process addresses directly, where no hook sees it. Host memory
 * cannot stand in for that, so a full card gives out-of-memory. */
#pragma once

#include "shim/space/allocation.h"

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
