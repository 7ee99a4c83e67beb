/* What the program has at an address of the arena. This takes no lock, since Triton asks about
 * every tensor of every launch. */
#pragma once

#include "shim/sync/device.h"

enum pointee {
    POINTS_TO_NOTHING,
    POINTS_TO_ALLOCATION,
    POINTS_TO_MAPPING,        /* of a stand-in, in a reservation of the program */
    POINTS_TO_DRIVERS_MAPPING /* there too; only the range is set, and the driver knows the rest */
};

struct description {
    enum pointee kind;
    CUdeviceptr range_base, base; /* of the reservation and of the mapping, or both the same */
    size_t range_size, size;
    uint64_t id;
    const struct device *device;
    uint64_t gpus; /* a bit for each GPU whose kernels may use it */
    CUcontext context;
    CUmemoryPool stream_pool;
    uint64_t handle_types;
    bool sync_memops, fit_for_ipc, fit_for_rdma;
};

struct description describe(CUdeviceptr address);
