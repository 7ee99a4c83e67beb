// Initialisation, injected failures, and finding devices.
#include "tests/sim/nvml/library.h"

#include "tests/sim/driver/host/host.h"
#include "tests/sim/driver/host/setting.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint64_t reserved_bytes;

static struct nvmlDevice_st devices[HOST_MAX_GPUS], parent = {.gpu = MIG_PARENT};
static bool usable, reversed, partitioned;
static atomic_int users;

static nvmlReturn_t injected(const char *call, nvmlDevice_t device) {
    for (const char *rule = setting_text("CUSIM_NVML_FAIL"); rule; rule = strchr(rule, ',')) {
        rule += *rule == ',';
        size_t length = strcspn(rule, "@:");
        const char *colon = strchr(rule, ':');
        bool hits =
            rule[length] != '@' || (device && device->gpu == strtol(rule + length + 1, NULL, 10));
        if (!colon || !hits || strncmp(call, rule, length) != 0)
            continue;
        if (strncmp(colon, ":CRASH", strlen(":CRASH")) == 0)
            raise(SIGKILL);
        while (strncmp(colon, ":HANG", strlen(":HANG")) == 0)
            pause();
        return (nvmlReturn_t)strtol(colon + 1, NULL, 10);
    }
    return NVML_SUCCESS;
}

nvmlReturn_t admit(const char *call, nvmlDevice_t device, bool arguments_valid) {
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    return arguments_valid ? injected(call, device) : NVML_ERROR_INVALID_ARGUMENT;
}

static void open_host(void) {
    usable =
        host_open() && setting_number("CUSIM_NVML_RESERVED", 0, UINT64_C(1) << 40, &reserved_bytes);
    reversed = setting_flag("CUSIM_NVML_REVERSED");
    partitioned = setting_flag("CUSIM_NVML_MIG");
    for (int gpu = 0; gpu < HOST_MAX_GPUS; gpu++)
        devices[gpu] = (struct nvmlDevice_st){.gpu = gpu, .is_instance = partitioned};
}

nvmlReturn_t nvmlInit_v2(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    nvmlReturn_t result = injected(__func__, NULL);
    if (result != NVML_SUCCESS)
        return result;
    pthread_once(&once, open_host);
    users += usable;
    return usable ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlInit(void) {
    return nvmlInit_v2();
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    (void)flags; // they only say what to do about GPUs that are absent or slow to attach
    return nvmlInit_v2();
}

nvmlReturn_t nvmlShutdown(void) {
    ADMIT(NULL, true);
    users--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) {
    switch (result) {
    case NVML_SUCCESS:
        return "success";
    case NVML_ERROR_NOT_SUPPORTED:
        return "not supported";
    case NVML_ERROR_DRIVER_NOT_LOADED:
        return "the driver is not loaded";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return "the driver and the library are of different versions";
    default:
        return "an error of the simulated NVML";
    }
}

static unsigned card_count(void) {
    return partitioned ? 1 : (unsigned)host_gpu_count;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ADMIT(NULL, count);
    *count = card_count();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ADMIT(NULL, device && index < card_count());
    nvmlDevice_t card =
        partitioned ? &parent : &devices[reversed ? card_count() - 1 - index : index];
    ADMIT(card, true);
    *device = card;
    return NVML_SUCCESS;
}

// The driver puts GPU n on bus n + 1.
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device) {
    ADMIT(NULL, device && address && strchr(address, ':'));
    unsigned long gpu = strtoul(strchr(address, ':') + 1, NULL, 16) - 1;
    if (gpu >= host_gpu_count)
        return NVML_ERROR_NOT_FOUND;
    *device = partitioned ? &parent : &devices[gpu];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    ADMIT(NULL, device && uuid);
    for (int gpu = partitioned ? MIG_PARENT : 0; gpu < (int)host_gpu_count; gpu++) {
        nvmlDevice_t candidate = gpu == MIG_PARENT ? &parent : &devices[gpu];
        char text[UUID_TEXT_SIZE];
        if (nvmlDeviceGetUUID(candidate, text, sizeof text) == NVML_SUCCESS &&
            strcmp(text, uuid) == 0) {
            *device = candidate;
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

// The first place stays empty, as it does after an instance has been destroyed.
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ADMIT(device, device && count && !device->is_instance);
    *count = partitioned ? (unsigned)host_gpu_count + 1 : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *instance) {
    ADMIT(device, device == &parent && instance && index <= host_gpu_count);
    if (index == 0)
        return NVML_ERROR_NOT_FOUND;
    *instance = &devices[index - 1];
    return NVML_SUCCESS;
}
