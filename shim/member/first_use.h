/* What has to be in place before a large allocation can be ours. Called without the lock. */
#pragma once

#include "shim/sync/device.h"

/* Tries, the first time, whether VMM sharing really works on it. */
bool first_use_probe_device(struct device *device);

/* With a keeper, before anything is counted on: a model that keeps faulting stops sharing. */
void first_use_heed_faults(const struct device *device);

/* Joins the pool, tries the GPU, finds the keeper, and waits for the writer. Returns CUDA_SUCCESS,
 * RESULT_NOT_OURS, or the error of a strict process. */
CUresult first_use_prepare(struct device *device, size_t size);

/* Parks a standby, unless the pool has weights of this size that it has not allocated yet. */
void first_use_stand_by(struct device *device, size_t size, bool can_match);

/* After an upload that met the pool. If the process now holds all of a ready model, its load is
 * over, and a standby parks. */
void first_use_note_matches(struct device *device);

/* Reports the failure. Returns RESULT_NOT_OURS, so that the driver allocates, or the error of a
 * strict process. */
CUresult first_use_refuse(const struct failure *failure);
