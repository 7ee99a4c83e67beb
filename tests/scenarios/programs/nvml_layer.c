/* Another interposer, which hides 1 MiB and finds NVML's function on the library's handle. */
#include <dlfcn.h>
#include <nvml.h>

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    __typeof__(nvmlDeviceGetMemoryInfo) *real =
        dlsym(dlopen("libnvidia-ml.so.1", RTLD_LAZY), "nvmlDeviceGetMemoryInfo");
    const nvmlReturn_t result = real(device, memory);
    memory->free -= 1 << 20;
    memory->used += 1 << 20;
    return result;
}
