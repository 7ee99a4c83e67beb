#include "tests/support/gpu.h"

#include "tests/support/require.h"

#include <string.h>

CUdevice gpu_device(void) {
    CUdevice device;
    REQUIRE_CUDA(cuInit(0));
    REQUIRE_CUDA(cuDeviceGet(&device, 0));
    return device;
}

CUcontext gpu_open(void) {
    CUcontext context;
    REQUIRE_CUDA(cuDevicePrimaryCtxRetain(&context, gpu_device()));
    REQUIRE_CUDA(cuCtxSetCurrent(context));
    return context;
}

int gpu_attribute(CUdevice_attribute attribute) {
    int value;
    REQUIRE_CUDA(cuDeviceGetAttribute(&value, attribute, gpu_device()));
    return value;
}

int gpu_driver_version(void) {
    int version;
    REQUIRE_CUDA(cuDriverGetVersion(&version));
    return version;
}

bool gpu_is_simulated(void) {
    char name[256];
    REQUIRE_CUDA(cuDeviceGetName(name, sizeof name, gpu_device()));
    return strcasestr(name, "simulated");
}

bool gpu_shares_faults(void) {
    return gpu_attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != 0;
}

size_t gpu_used_bytes(void) {
    size_t free_bytes, total_bytes;
    REQUIRE_CUDA(cuMemGetInfo(&free_bytes, &total_bytes));
    return total_bytes - free_bytes;
}

CUdeviceptr gpu_allocate(size_t size) {
    CUdeviceptr address;
    REQUIRE_CUDA(cuMemAlloc(&address, size));
    return address;
}

void *gpu_allocate_pinned(size_t size) {
    void *memory;
    REQUIRE_CUDA(cuMemAllocHost(&memory, size));
    return memory;
}

CUstream gpu_stream(void) {
    CUstream stream;
    REQUIRE_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}
