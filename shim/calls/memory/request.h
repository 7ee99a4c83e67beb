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

/* Whether the pool has more allocations of that size than this process. Needs the lock. */
bool size_is_predicted(const struct device *device, size_t size);

/* Gives a small one a block, or else RESULT_NOT_OURS. */
CUresult small_allocate(struct request *request);

#endif
