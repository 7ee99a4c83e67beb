/* Pinned host memory: the last resort of rules/terms.h, and the place of what is swapped out. */
#pragma once

#include "shim/rules/terms.h"
#include "shim/sync/device.h"

/* Whether a full card means host memory now. */
bool host_memory_is_due(struct terms terms);

/* Whether the settings and the driver allow that much more. Says why not, once. */
bool host_memory_has_room(const struct device *device, uint64_t bytes);

/* Fails with out-of-memory, whatever the cause. */
CUresult host_memory_create(struct device *device, size_t bytes, vmm_handle *handle);
void host_memory_note_released(struct device *device, size_t bytes);

/* The rest of host memory's uses are swapping's (swap/backup.h). These say nothing themselves. */

/* Tries the driver, the first time. */
bool host_memory_works(const struct device *device, struct failure *failure);

/* How much more the settings allow. Fills `failure` if that is less than `wanted`. */
uint64_t host_memory_headroom(uint64_t wanted, struct failure *failure);

/* Whether they allow that much, once the backups that were only kept have made way. */
bool host_memory_allows(uint64_t bytes, struct failure *failure);

bool host_memory_has_backups(void);

/* The cap can be a share of what the host has available, which may shrink. */
bool host_memory_is_over_cap(void);

CUresult host_memory_pin(const struct device *device, size_t bytes, vmm_handle *handle,
                         struct failure *failure);
void host_memory_count(int64_t backup_bytes);

/* The last answer of cuMemGetInfo counted this much as free only because it expected a match. */
void credit_note_given(struct device *device, uint64_t bytes);

/* The part of it that no attach and no host memory has used yet. */
uint64_t credit_left(const struct device *device);
