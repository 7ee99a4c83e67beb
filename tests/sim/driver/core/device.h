// The GPUs that this process sees. A CUdevice is an index into `devices`.
#pragma once

#include "tests/sim/driver/core/api.h"
#include "tests/sim/driver/host/host.h"

enum {
    MAX_THREADS_PER_BLOCK = 1024,
    MAX_THREADS_PER_MULTIPROCESSOR = 2048,
    MAX_BLOCKS_PER_MULTIPROCESSOR = 32,
    MULTIPROCESSORS = 108,
    SHARED_MEMORY_PER_BLOCK = 48 << 10,
    SHARED_MEMORY_OPT_IN = 163 << 10,
    SHARED_MEMORY_PER_MULTIPROCESSOR = 164 << 10,
};

struct device {
    unsigned gpu; // its index on the host
    struct context *primary;
    unsigned retains, primary_flags;
    struct pool *default_pool, *pool;
};

extern struct device devices[HOST_MAX_GPUS];
extern int device_count;

CUresult device_check(CUdevice device);
CUresult device_check_location(const CUmemLocation *location);
bool device_offers_host_handles(CUmemLocationType type);

// -1 if this process does not see it.
CUdevice device_of_gpu(unsigned gpu);
