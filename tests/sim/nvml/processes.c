// Who uses a device. A process is listed while it has a context there, under a number that is not
// the pid that it sees, as for a caller in another pid namespace.
#include "tests/sim/nvml/library.h"

#include "tests/sim/driver/host/host.h"
#include "tests/sim/driver/host/setting.h"

#define FIRST_PID 5000000 // beyond any real one

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes) {
    ADMIT(device, device && count && (processes || !*count));
    if (device->gpu == MIG_PARENT)
        return NVML_ERROR_NO_PERMISSION;
    const unsigned capacity = *count, rows = host->last_process + 1;
    *count = 0;
    for (unsigned i = 0; i < rows && i < HOST_MAX_PROCESSES; i++) {
        const struct host_process *process = &host->processes[i];
        if (!process->contexts[device->gpu] || !host_process_alive(process->serial) ||
            setting_flag("CUSIM_NVML_HIDES_PROCESSES"))
            continue;
        if (*count < capacity)
            processes[*count] =
                (nvmlProcessInfo_t){.pid = FIRST_PID + process->serial,
                                    .usedGpuMemory = (unsigned long long)NVML_VALUE_NOT_AVAILABLE};
        ++*count;
    }
    return *count > capacity ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
