/* Lists the visible GPUs through the CUDA driver. It makes no context, which would take memory from
 * the servers, and so it cannot tell how much is in use. */
#include <dlfcn.h>
#include <stdio.h>

#include "shim/base/log.h"
#include "shim/cli/gpus/probe.h"
#include "shim/gpu/driver.h"

static struct gpu describe(int ordinal) {
    struct gpu gpu = gpu_unknown();
    gpu.complete = true;
    CUdevice device = 0;
    CUuuid uuid;
    size_t total = 0;
    if (driver.cuDeviceGet(&device, ordinal) != CUDA_SUCCESS)
        return gpu;
    if (driver.cuDeviceGetUuid(&uuid, device) == CUDA_SUCCESS)
        snprintf(gpu.uuid, sizeof gpu.uuid, "%s", text_uuid((const uint8_t *)uuid.bytes).text);
    if (driver.cuDeviceGetName(gpu.name, sizeof gpu.name - 1, device) != CUDA_SUCCESS)
        gpu.name[0] = '\0';
    if (driver.cuDeviceTotalMem(&total, device) == CUDA_SUCCESS)
        gpu.total_bytes = gpu.usable_bytes = (int64_t)total;
    return gpu;
}

void query_driver(int pipe) {
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
    if (!library) {
        probe_report_failure(pipe, "cannot load the CUDA driver: %s", dlerror());
        return;
    }
    const char *missing = driver_bind(library, dlsym);
    if (missing) {
        probe_report_failure(pipe, "the CUDA driver lacks %s", missing);
        return;
    }
    int count = 0;
    CUresult result = driver.cuInit(0);
    if (result == CUDA_SUCCESS)
        result = driver.cuDeviceGetCount(&count);
    /* A mask that hides every GPU gives the first, and one that repeats a GPU the second. */
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE &&
        result != CUDA_ERROR_INVALID_DEVICE) {
        probe_report_failure(pipe, "the CUDA driver does not start: %s", driver_error_name(result));
        return;
    }
    for (int ordinal = 0; ordinal < count; ordinal++) {
        struct gpu gpu = describe(ordinal);
        probe_report_gpu(pipe, (size_t)ordinal, &gpu);
    }
    probe_report_listed(pipe);
}
