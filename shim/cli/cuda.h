/* Loads and starts the driver, for the commands that need it. */
#pragma once

#include "shim/arbiter/protocol.h"
#include "shim/gpu/driver.h"

enum cuda_outcome {
    CUDA_STARTED,
    CUDA_NO_DRIVER,
    CUDA_OLD_DRIVER,
    CUDA_NOT_INITIALISED,
    CUDA_NO_DEVICES
};

/* Fills `driver`, calls cuInit and counts the devices. Makes no context. */
enum cuda_outcome cuda_start(int *device_count, struct failure *failure);

CUresult cuda_gpu_id(int index, struct gpu_id *gpu);
