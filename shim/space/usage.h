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

/* Bytes that change without a new usage_version, and so are counted at each call. */
struct tally {
    uint64_t imported; /* the pool had them already, as opposed to what this process put there */
    /* In the pool, but for what was probably sent for a request: that comes and goes, until another
     * process has the same. */
    uint64_t lasting;
    uint64_t of_model, copied, on_card; /* private */
};

struct tally usage_tally(const struct device *device);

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

/* Counts what a load uploads to memory outside the arena, which cannot be shared. Without it, a
 * model with most of its weights in small allocations would look wholly shared. Nothing here needs
 * the lock. */

struct outside {
    _Atomic uint64_t uploaded_bytes; /* at any time so far */
    _Atomic uint64_t small_bytes;    /* those of them in small allocations that still exist */
};

const struct outside *outside_of(CUdevice ordinal);

/* When the last upload was counted, or 0. */
int64_t outside_uploaded_at(void);

/* Whether an upload to this address is to be counted. A request's inputs are not: they come after
 * the load, or go to the same address again and again. */
bool outside_wants_upload(CUdeviceptr to);

/* Returns the GPU that it goes to, or -1. */
CUdevice outside_note_upload(CUdeviceptr to, size_t size);

/* The allocation that starts there is gone. Any address will do. */
void outside_forget(CUdeviceptr base);

void outside_forget_context(CUcontext context);
