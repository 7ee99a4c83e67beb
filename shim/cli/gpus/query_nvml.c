/* Lists every card and MIG instance through NVML. Each is measured by a thread of its own, so that
 * one that hangs costs no other's values. */
#include <dlfcn.h>
#include <nvml.h>
#include <pthread.h>

#include "shim/cli/gpus/probe.h"

#define NVML_REQUIRED_CALLS(X)                                                                     \
    X(nvmlInit_v2)                                                                                 \
    X(nvmlErrorString)                                                                             \
    X(nvmlDeviceGetCount_v2)                                                                       \
    X(nvmlDeviceGetHandleByIndex_v2)                                                               \
    X(nvmlDeviceGetUUID)

#define NVML_OPTIONAL_CALLS(X)                                                                     \
    X(nvmlDeviceGetName)                                                                           \
    X(nvmlDeviceGetMemoryInfo)                                                                     \
    X(nvmlDeviceGetMemoryInfo_v2)                                                                  \
    X(nvmlDeviceGetUtilizationRates)                                                               \
    X(nvmlDeviceGetTemperatureV)                                                                   \
    X(nvmlDeviceGetPowerUsage)                                                                     \
    X(nvmlDeviceGetEnforcedPowerLimit)                                                             \
    X(nvmlDeviceGetMaxMigDeviceCount)                                                              \
    X(nvmlDeviceGetMigDeviceHandleByIndex)                                                         \
    X(nvmlDeviceGetGpuInstanceId)                                                                  \
    X(nvmlDeviceGetComputeInstanceId)

#define MEMBER(name) __typeof__(name) *(name);
#define SUCCEEDS(name, ...) (nvml.name && nvml.name(__VA_ARGS__) == NVML_SUCCESS)

static struct {
    NVML_REQUIRED_CALLS(MEMBER)
    NVML_OPTIONAL_CALLS(MEMBER)
    /* Spelt out: new headers deprecate it, and old drivers have no other. */
    nvmlReturn_t (*nvmlDeviceGetTemperature)(nvmlDevice_t, nvmlTemperatureSensors_t, unsigned *);
} nvml;

struct measurement {
    int pipe;
    size_t slot;
    nvmlDevice_t device;
    struct gpu gpu;
    pthread_t thread;
    bool has_thread;
};

struct survey {
    int pipe;
    size_t count;
    struct measurement measurements[MAX_GPUS];
};

/* Returns the first required symbol that is missing, or NULL. */
static const char *bind_calls(void *library) {
    const char *missing = NULL;
#define BIND(name) nvml.name = dlsym(library, #name);
#define REQUIRE(name) missing = missing || nvml.name ? missing : #name;
    NVML_REQUIRED_CALLS(BIND)
    NVML_OPTIONAL_CALLS(BIND)
    BIND(nvmlDeviceGetTemperature)
    NVML_REQUIRED_CALLS(REQUIRE)
    return missing;
}

static void read_name(nvmlDevice_t device, struct gpu *gpu) {
    if (!SUCCEEDS(nvmlDeviceGetName, device, gpu->name, sizeof gpu->name))
        gpu->name[0] = '\0';
}

/* The first version counts the driver's own reserve as used. */
static void read_memory(nvmlDevice_t device, struct gpu *gpu) {
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    nvmlMemory_t first_version;
    if (SUCCEEDS(nvmlDeviceGetMemoryInfo_v2, device, &memory)) {
        gpu->used_bytes = (int64_t)memory.used;
        gpu->total_bytes = (int64_t)memory.total;
        gpu->usable_bytes = (int64_t)excess(memory.total, memory.reserved);
    } else if (SUCCEEDS(nvmlDeviceGetMemoryInfo, device, &first_version)) {
        gpu->used_bytes = (int64_t)first_version.used;
        gpu->total_bytes = gpu->usable_bytes = (int64_t)first_version.total;
    }
}

static void read_utilization(nvmlDevice_t device, struct gpu *gpu) {
    nvmlUtilization_t rates;
    if (SUCCEEDS(nvmlDeviceGetUtilizationRates, device, &rates)) {
        gpu->memory_percent = rates.memory;
        gpu->compute_percent = rates.gpu;
    }
}

static void read_temperature(nvmlDevice_t device, struct gpu *gpu) {
    nvmlTemperature_t sensor = {.version = nvmlTemperature_v1, .sensorType = NVML_TEMPERATURE_GPU};
    unsigned celsius = 0;
    if (SUCCEEDS(nvmlDeviceGetTemperatureV, device, &sensor))
        gpu->celsius = sensor.temperature;
    else if (SUCCEEDS(nvmlDeviceGetTemperature, device, NVML_TEMPERATURE_GPU, &celsius))
        gpu->celsius = celsius;
}

static void read_power(nvmlDevice_t device, struct gpu *gpu) {
    unsigned milliwatts = 0;
    if (SUCCEEDS(nvmlDeviceGetPowerUsage, device, &milliwatts))
        gpu->milliwatts = milliwatts;
    if (SUCCEEDS(nvmlDeviceGetEnforcedPowerLimit, device, &milliwatts))
        gpu->limit_milliwatts = milliwatts;
}

static void *measure(void *argument) {
    static void (*const readers[])(nvmlDevice_t, struct gpu *) = {
        read_name, read_memory, read_utilization, read_temperature, read_power};
    struct measurement *measurement = argument;
    for (size_t i = 0; i < LENGTH(readers); i++) {
        readers[i](measurement->device, &measurement->gpu);
        measurement->gpu.complete = i + 1 == LENGTH(readers);
        probe_report_gpu(measurement->pipe, measurement->slot, &measurement->gpu);
    }
    return NULL;
}

/* A card that cannot be opened keeps its place, since a mask counts it. */
static void add_device(struct survey *survey, nvmlDevice_t device, struct gpu gpu) {
    if (survey->count == MAX_GPUS)
        return;
    if (!device || !SUCCEEDS(nvmlDeviceGetUUID, device, gpu.uuid, sizeof gpu.uuid))
        gpu.uuid[0] = '\0';
    gpu.complete = !device;
    size_t slot = survey->count++;
    probe_report_gpu(survey->pipe, slot, &gpu);
    if (!device)
        return;
    struct measurement *measurement = &survey->measurements[slot];
    *measurement =
        (struct measurement){.pipe = survey->pipe, .slot = slot, .device = device, .gpu = gpu};
    measurement->has_thread = pthread_create(&measurement->thread, NULL, measure, measurement) == 0;
    if (!measurement->has_thread)
        measure(measurement);
}

static void add_card(struct survey *survey, unsigned index) {
    struct gpu gpu = gpu_unknown();
    gpu.index = index;
    nvmlDevice_t card = NULL;
    bool opened = SUCCEEDS(nvmlDeviceGetHandleByIndex_v2, index, &card);
    add_device(survey, opened ? card : NULL, gpu);
    unsigned places = 0;
    if (!opened || !SUCCEEDS(nvmlDeviceGetMaxMigDeviceCount, card, &places))
        return;
    for (unsigned place = 0; place < places; place++) {
        nvmlDevice_t instance = NULL;
        unsigned id = 0;
        if (!SUCCEEDS(nvmlDeviceGetMigDeviceHandleByIndex, card, place, &instance))
            continue;
        gpu.gpu_instance = SUCCEEDS(nvmlDeviceGetGpuInstanceId, instance, &id) ? id : UNKNOWN;
        gpu.compute_instance =
            SUCCEEDS(nvmlDeviceGetComputeInstanceId, instance, &id) ? id : UNKNOWN;
        add_device(survey, instance, gpu);
    }
}

void query_nvml(int pipe) {
    void *library = dlopen(NVML_LIBRARY, RTLD_NOW);
    if (!library) {
        probe_report_failure(pipe, "cannot load NVML: %s", dlerror());
        return;
    }
    const char *missing = bind_calls(library);
    if (missing) {
        probe_report_failure(pipe, "NVML lacks %s", missing);
        return;
    }
    unsigned cards = 0;
    nvmlReturn_t result = nvml.nvmlInit_v2();
    if (result == NVML_SUCCESS)
        result = nvml.nvmlDeviceGetCount_v2(&cards);
    if (result != NVML_SUCCESS) {
        probe_report_failure(pipe, "NVML does not start: %s", nvml.nvmlErrorString(result));
        return;
    }
    static struct survey survey;
    survey.pipe = pipe;
    for (unsigned index = 0; index < cards; index++)
        add_card(&survey, index);
    probe_report_listed(pipe);
    for (size_t i = 0; i < survey.count; i++)
        if (survey.measurements[i].has_thread)
            pthread_join(survey.measurements[i].thread, NULL);
}
