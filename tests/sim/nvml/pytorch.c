// PyTorch refuses an NVML that lacks these symbols. The simulated GPUs have no NVLink, and their
// host keeps no account by process.
#include "tests/sim/nvml/library.h"

#include "tests/sim/driver/host/setting.h"

#include <cuda.h>

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    ADMIT(NULL, version);
    uint64_t chosen = CUDA_VERSION;
    if (!setting_number("CUSIM_DRIVER_VERSION", 0, INT32_MAX, &chosen))
        return NVML_ERROR_UNKNOWN;
    *version = (int)chosen;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                  nvmlProcessInfo_v1_t *processes) {
    ADMIT(device, device && count && (processes || !*count));
    *count = 0; // as in a container, where the host's processes are hidden
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type) {
    ADMIT(device, device && type && link < NVML_NVLINK_MAX_LINKS);
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci) {
    ADMIT(device, device && pci && link < NVML_NVLINK_MAX_LINKS);
    return NVML_ERROR_NOT_SUPPORTED;
}
