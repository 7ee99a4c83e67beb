// The first GPU of this process. Every function ends the process if the driver refuses.
#pragma once

#include <cuda.h>
#include <stdbool.h>

#include "shim/base/common.h"

// Initialises the driver and makes no context. CUDA does not work in a child forked after this.
CUdevice gpu_device(void);
// Makes the primary context current in the calling thread.
CUcontext gpu_open(void);

int gpu_attribute(CUdevice_attribute attribute);
int gpu_driver_version(void);
bool gpu_is_simulated(void);
// Under MPS a fault stops other people's processes too, so no test may cause one.
bool gpu_shares_faults(void);

// These need a current context.
size_t gpu_used_bytes(void); // by all processes
CUdeviceptr gpu_allocate(size_t size);
void *gpu_allocate_pinned(size_t size); // kernels reach it at the same address
CUstream gpu_stream(void);              // non-blocking
