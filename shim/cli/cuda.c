#include "shim/cli/cuda.h"

#include <dlfcn.h>
#include <string.h>

enum cuda_outcome cuda_start(int *device_count, struct failure *failure) {
    *device_count = 0;
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        fail(failure, "no driver: %s", dlerror());
        return CUDA_NO_DRIVER;
    }
    const char *missing = driver_bind(library, dlsym);
    if (missing) {
        fail(failure, "the driver is too old: it lacks %s", missing);
        return CUDA_OLD_DRIVER;
    }
    CUresult result = driver.cuInit(0);
    if (result == CUDA_SUCCESS)
        result = driver.cuDeviceGetCount(device_count);
    if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && *device_count == 0)) {
        fail(failure, "no devices: the driver sees no GPU");
        return CUDA_NO_DEVICES;
    }
    if (result == CUDA_SUCCESS)
        return CUDA_STARTED;
    fail(failure, "the driver failed to initialise: %s", driver_error_name(result));
    return CUDA_NOT_INITIALISED;
}

CUresult cuda_gpu_id(int index, struct gpu_id *gpu) {
    CUdevice device = 0;
    CUuuid uuid = {0};
    CUresult result = driver.cuDeviceGet(&device, index);
    if (result == CUDA_SUCCESS)
        result = driver.cuDeviceGetUuid(&uuid, device);
    memcpy(gpu->bytes, uuid.bytes, sizeof gpu->bytes);
    return result;
}
