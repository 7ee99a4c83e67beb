#include "shim/cli/card.h"

#include <dlfcn.h>
#include <nvml.h>

#include "shim/base/log.h"
#include "shim/cli/gpus/probe.h"

static __typeof__(nvmlInit_v2) *initialise;
static __typeof__(nvmlDeviceGetHandleByUUID) *find_by_uuid;
static __typeof__(nvmlDeviceGetMemoryInfo) *read_memory;
static __typeof__(nvmlDeviceGetComputeRunningProcesses_v3) *listers[2];

bool card_load_nvml(void) {
    void *library = dlopen(NVML_LIBRARY, RTLD_NOW);
    if (library) {
        initialise = dlsym(library, "nvmlInit_v2");
        find_by_uuid = dlsym(library, "nvmlDeviceGetHandleByUUID");
        read_memory = dlsym(library, "nvmlDeviceGetMemoryInfo");
        listers[0] = dlsym(library, "nvmlDeviceGetComputeRunningProcesses_v3");
        listers[1] = dlsym(library, "nvmlDeviceGetGraphicsRunningProcesses_v3");
    }
    return initialise && find_by_uuid && read_memory;
}

static nvmlReturn_t find(struct gpu_id gpu, nvmlDevice_t *device) {
    static bool started;
    const nvmlReturn_t result = started ? NVML_SUCCESS : initialise();
    started = result == NVML_SUCCESS;
    struct short_text uuid = text_uuid(gpu.bytes);
    if (!started || find_by_uuid(uuid.text, device) == NVML_SUCCESS)
        return result;
    /* The driver's UUID does not say whether it is that of a MIG instance. */
    memcpy(uuid.text, (char[]){'M', 'I', 'G'}, 3);
    return find_by_uuid(uuid.text, device);
}

int card_read_free(struct gpu_id gpu, uint64_t *free_bytes) {
    nvmlDevice_t device = NULL;
    nvmlMemory_t memory = {0};
    nvmlReturn_t result = find(gpu, &device);
    if (result == NVML_SUCCESS)
        result = read_memory(device, &memory);
    *free_bytes = memory.free;
    return (int)result;
}

int card_list_processes(struct gpu_id gpu, struct numbers *pids) {
    nvmlDevice_t device = NULL;
    nvmlReturn_t result = find(gpu, &device);
    pids->count = 0;
    for (size_t i = 0; i < LENGTH(listers) && result == NVML_SUCCESS; i++) {
        nvmlProcessInfo_t processes[MOST_NUMBERS / LENGTH(listers)];
        unsigned count = LENGTH(processes);
        result = listers[i] ? listers[i](device, &count, processes) : NVML_ERROR_NOT_SUPPORTED;
        for (unsigned j = 0; result == NVML_SUCCESS && j < count; j++)
            pids->items[pids->count++] = processes[j].pid;
        if (result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_NO_PERMISSION)
            result = NVML_SUCCESS;
    }
    return (int)result;
}
