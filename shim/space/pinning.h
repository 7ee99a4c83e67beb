/* Memory that another device or process addresses directly, where no hook sees it. */
#ifndef WEIGHTPOOL_SPACE_PINNING_H
#define WEIGHTPOOL_SPACE_PINNING_H

#include "shim/space/allocation.h"

/* Gives the allocation the private handles that it keeps until it is freed. They are fit for export
 * too, since a range that was registered for DMA cannot be remapped for a later export. */
CUresult pinning_prepare(struct allocation *allocation, int64_t deadline);

#endif
