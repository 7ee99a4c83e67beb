/* What has to be in place before a large allocation can be ours. Called without the lock. */
#ifndef WEIGHTPOOL_MEMBER_FIRST_USE_H
#define WEIGHTPOOL_MEMBER_FIRST_USE_H

#include "shim/sync/device.h"

/* Tries, the first time, whether VMM sharing really works on it. */
bool admission_is_supported(struct device *device);

/* Joins the pool, tries the GPU, finds the keeper, and waits for the writer. Returns CUDA_SUCCESS,
 * RESULT_NOT_OURS, or the error of a strict process. */
CUresult admission_prepare(struct device *device, size_t size);

/* Parks a standby, unless the pool has weights of this size that it has not allocated yet. */
void admission_stand_by(struct device *device, size_t size, bool can_match);

/* What trouble of ours makes of an allocation: RESULT_NOT_OURS, or an error if it is strict. */
CUresult admission_refuse(const struct failure *failure);

#endif
