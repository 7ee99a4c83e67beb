// What a device says about itself. Memory is the simulated host's. The sensors give a fixed value
// for each GPU, so that a test can tell whose they are.
#include "tests/sim/nvml/library.h"

#include "tests/sim/driver/host/capacity.h"

#include <pthread.h>
#include <string.h>

static nvmlReturn_t copy_text(char *out, unsigned capacity, const char *text) {
    if (strlen(text) >= capacity)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(out, text, strlen(text) + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    ADMIT(device, device && uuid);
    char text[UUID_TEXT_SIZE];
    host_gpu_uuid_text(device->gpu == MIG_PARENT ? HOST_MAX_GPUS : (unsigned)device->gpu, text);
    for (size_t i = 0; device->is_instance && i < strlen("MIG"); i++)
        text[i] = "MIG"[i];
    return copy_text(uuid, length, text);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    ADMIT(device, device && name);
    return copy_text(name, length, device->is_instance ? "Simulated GPU MIG 1g" : "Simulated GPU");
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ADMIT(device, device && major && minor);
    *major = 8;
    *minor = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    ADMIT(device, device && id);
    *id = 7 + (unsigned)device->gpu;
    return device->is_instance ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    ADMIT(device, device && id);
    *id = 0;
    return device->is_instance ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

// A partitioned card shows its own figures to privileged users only.
static nvmlReturn_t read_memory(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    static pthread_mutex_t sweeping = PTHREAD_MUTEX_INITIALIZER;
    if (device->gpu == MIG_PARENT)
        return NVML_ERROR_NO_PERMISSION;
    pthread_mutex_lock(&sweeping);
    capacity_sweep();
    pthread_mutex_unlock(&sweeping);
    memory->total = host_memory + reserved_bytes;
    memory->reserved = reserved_bytes;
    memory->used = host->gpus[device->gpu].used;
    memory->free = host_memory - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ADMIT(device, device && memory);
    return memory->version == nvmlMemory_v2 ? read_memory(device, memory)
                                            : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ADMIT(device, device && memory);
    nvmlMemory_v2_t all = {0};
    nvmlReturn_t result = read_memory(device, &all);
    *memory = (nvmlMemory_t){.total = all.total, .free = all.free, .used = all.used + all.reserved};
    return result;
}

// An instance has no sensors of its own.
static nvmlReturn_t read_sensor(nvmlDevice_t device, int base, int step, unsigned *value) {
    if (device->is_instance)
        return NVML_ERROR_NOT_SUPPORTED;
    *value = (unsigned)(base + step * device->gpu);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ADMIT(device, device && rates);
    read_sensor(device, 20, 1, &rates->memory);
    return device->gpu == MIG_PARENT ? NVML_ERROR_NOT_SUPPORTED
                                     : read_sensor(device, 0, 5, &rates->gpu);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius) {
    ADMIT(device, device && celsius && sensor == NVML_TEMPERATURE_GPU);
    return read_sensor(device, 40, 1, celsius);
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *sensor) {
    ADMIT(device, device && sensor && sensor->sensorType == NVML_TEMPERATURE_GPU);
    if (sensor->version != nvmlTemperature_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return read_sensor(device, 40, 1, (unsigned *)&sensor->temperature);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    ADMIT(device, device && milliwatts);
    return read_sensor(device, 75250, 30000, milliwatts);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts) {
    ADMIT(device, device && milliwatts);
    return read_sensor(device, 300000, 0, milliwatts);
}
