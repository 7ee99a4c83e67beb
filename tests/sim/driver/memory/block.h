// Physical device memory: a memfd, charged to one GPU.
//
// Its exported descriptor is a socket with the memfd in its receive queue. Like the real one, it
// keeps the memory wherever it is, and cannot be mapped or opened again through /proc.
#pragma once

#include "tests/sim/driver/core/device.h"
#include "tests/sim/driver/core/object.h"
#include "tests/sim/driver/host/capacity.h"

struct block {
    struct object object; // listed while the program holds it as a handle
    unsigned handles, references;
    size_t size;
    CUdevice device;
    CUmemLocationType host_place; // if it is host memory, which no device is charged for
    bool exportable, rdma, decompresses;
    struct charge charge;
    bool owned, exported;
    int descriptor; // the memfd, and from the first export on, the socket
};

// Each gives one reference. Creating lets go of the lock.
CUresult block_create(CUdevice device, size_t size, struct block **block);
CUresult block_create_on_host(CUmemLocationType place, size_t size, struct block **block);
CUresult block_import(int descriptor, struct block **block);
void block_release(struct block *block);

// The caller owns the new descriptor.
CUresult block_export(struct block *block, int *descriptor);

// Replaces the reserved addresses there.
CUresult block_map(const struct block *block, CUdeviceptr address, int protection);

// Inaccessible addresses, or 0.
CUdeviceptr addresses_reserve(size_t size, size_t alignment, CUdeviceptr hint);

// Makes mapped addresses merely reserved again.
CUresult addresses_clear(CUdeviceptr address, size_t size);
