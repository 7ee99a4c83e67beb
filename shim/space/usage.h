/* Adds up what this process has on a GPU. */
#pragma once

#include "shim/rules/advice.h"
#include "shim/sync/device.h"

/* In whole pages. */
struct usage {
    uint64_t shared_bytes, private_bytes, deferred_bytes, mappings;
    uint64_t unshared[REASON_COUNT]; /* private_bytes, by reason */
    uint64_t unbacked_bytes;         /* deferred, and no extent is held for them */
    uint64_t candidate_bytes;        /* private, and still taken for weights */
    uint64_t detached_bytes;         /* those of them that were shared before */
};

/* Good until the lock is let go. */
const struct usage *usage_of(const struct device *device);

/* Over all GPUs. The last three fields stay zero. */
struct usage usage_total(void);

/* What the pool had already, as opposed to what this process put there. */
uint64_t usage_imported_bytes(const struct device *device);

/* While a process loads, memory that it has not written may be about to get weights. */
enum counting {
    COUNT_UNWRITTEN,
    SPARE_UNWRITTEN
};

/* How much more private memory the limit allows. UINT64_MAX without a limit. */
uint64_t usage_headroom(const struct device *device, enum counting counting);

/* Gives out-of-memory, and says the first time that the limit is the cause. */
CUresult usage_refuse(struct device *device, uint64_t bytes);

/* What it has on the card now and not in the pool, as far as we see. */
uint64_t usage_own_bytes(const struct device *device);

/* At the end of the first load, notes how much of it is in no page of the model: kernels or copies
 * may have moved that anywhere. Later uploads count as weights only while they are such pages. */
void usage_note_first_load(struct device *device);

/* For reports, so with the driver's memory, and with the pages that no tensor uses now under
 * REASON_UNUSED. */
struct holdings usage_holdings(const struct device *device);

/* Whether the bounds of tensors are known for all of the GPU's weights. */
bool usage_knows_bounds(const struct device *device);
