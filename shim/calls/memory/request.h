/* An allocation that the program asks for, and that we mean to serve. */
#ifndef WEIGHTPOOL_CALLS_MEMORY_REQUEST_H
#define WEIGHTPOOL_CALLS_MEMORY_REQUEST_H

#include "shim/rules/filling.h"
#include "shim/sync/device.h"

struct request {
    size_t size;
    CUmemoryPool stream_pool;
    struct device *device;
    CUcontext context;
    struct series *series; /* if it is small */
    CUdeviceptr address;
    bool lacks_addresses;
};

/* What the pool has of that size. `allocations` is 0 unless that is more than this process has.
 * Needs the lock. */
struct predict_reply size_predict(const struct device *device, size_t size);

/* Gives a small one a block, or else RESULT_NOT_OURS. */
CUresult small_allocate(struct request *request);

#endif
