/* A handle cannot be cut, so a cut is a copy, and the old and the new extents exist together for a
 * moment. A process that has saved less than that by sharing would then hold more of the card than
 * it does without us. Its bytes take a detour instead:
 *
 *   closing 1:  copy to host memory, and map that
 *   gate open:  release the old extents, and make the new ones
 *   closing 2:  copy back
 *
 * The lock is held from the first closing to the second, so only kernels meet the host memory. */
#ifndef WEIGHTPOOL_SETTLE_DETOUR_H
#define WEIGHTPOOL_SETTLE_DETOUR_H

#include "shim/settle/batch.h"

/* Whether the run needs a cut that should go this way. None does while the GPU is busy with long
 * work, which would run from host memory. */
bool detour_is_due(struct run run);

/* Makes the run one extent, or fails. It lets go of the lock first, so the run may be gone. */
bool detour_cut(struct run run, int64_t deadline);

#endif
