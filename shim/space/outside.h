/* Counts what a load uploads to memory outside the arena, which cannot be shared. Without it, a
 * model with most of its weights in small allocations would look wholly shared. Nothing here needs
 * the lock. */
#pragma once

#include "shim/sync/device.h"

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
