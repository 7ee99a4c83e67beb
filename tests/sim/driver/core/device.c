// Initialisation, and what devices say about themselves.
#include "tests/sim/driver/core/device.h"

#include "tests/sim/driver/core/switches.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct device devices[HOST_MAX_GPUS];
int device_count;

CUresult device_check(CUdevice device) {
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult device_check_location(const CUmemLocation *location) {
    VALID(location && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
    return device_check(location->id);
}

bool device_offers_host_handles(CUmemLocationType type) {
    int since = type == CU_MEM_LOCATION_TYPE_HOST ? 13000 : 12080;
    return !switches.no_vmm && switches.host_handles != HOST_HANDLES_ABSENT &&
           switches.version >= since;
}

CUdevice device_of_gpu(unsigned gpu) {
    for (CUdevice device = 0; device < device_count; device++)
        if (devices[device].gpu == gpu)
            return device;
    return -1;
}

// An index, or the start of exactly one UUID. Otherwise -1.
static int gpu_named(const char *name, size_t length) {
    char *end;
    unsigned long index = strtoul(name, &end, 10);
    if (end != name)
        return index < host_gpu_count ? (int)index : -1;
    int found = -1, matches = 0;
    for (unsigned gpu = 0; gpu < host_gpu_count; gpu++) {
        char uuid[UUID_TEXT_SIZE];
        host_gpu_uuid_text(gpu, uuid);
        if (length > strlen("GPU-") && strncmp(uuid, name, length) == 0) {
            found = (int)gpu;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

// The list ends at its first bad entry.
static CUresult choose_visible(const char *list) {
    for (; !list && device_count < (int)host_gpu_count; device_count++)
        devices[device_count].gpu = (unsigned)device_count;
    while (list && *list) {
        size_t length = strcspn(list, ",");
        int gpu = gpu_named(list, length);
        if (gpu < 0)
            break;
        if (device_of_gpu((unsigned)gpu) >= 0)
            return CUDA_ERROR_INVALID_DEVICE;
        devices[device_count++].gpu = (unsigned)gpu;
        list += length + (list[length] == ',');
    }
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static CUresult initialise(void) {
    if (!switches.valid || !host_open())
        return CUDA_ERROR_UNKNOWN;
    TRY(choose_visible(getenv("CUDA_VISIBLE_DEVICES")));
    EACH_ENTRY(at) {
        strncpy(host->call_names[(*at)->counter], (*at)->name, HOST_CALL_NAME_SIZE - 1);
    }
    uint32_t gpus = 0;
    for (CUdevice device = 0; device < device_count; device++)
        gpus |= 1U << devices[device].gpu;
    return host_join(gpus, switches.persistence) ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

API(cuInit, , 2000, ANYTIME, (unsigned, flags)) {
    static CUresult outcome;
    VALID(flags == 0);
    if (driver.forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    driver_lock();
    if (!driver.initialised && outcome == CUDA_SUCCESS)
        outcome = initialise();
    driver.initialised = outcome == CUDA_SUCCESS;
    driver_unlock();
    return outcome;
}

API(cuDeviceGetCount, , 2000, AFTER_INIT, (int *, count)) {
    VALID(count);
    *count = device_count;
    return CUDA_SUCCESS;
}

API(cuDeviceGet, , 2000, AFTER_INIT, (CUdevice *, device), (int, ordinal)) {
    VALID(device);
    TRY(device_check(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

API(cuDeviceGetName, , 2000, AFTER_INIT, (char *, name), (int, size), (CUdevice, device)) {
    VALID(name && size > 0);
    TRY(device_check(device));
    snprintf(name, (size_t)size, "Simulated GPU");
    return CUDA_SUCCESS;
}

API(cuDeviceGetUuid, _v2, 11040, AFTER_INIT, (CUuuid *, uuid), (CUdevice, device)) {
    VALID(uuid);
    TRY(device_check(device));
    host_gpu_uuid(devices[device].gpu, (unsigned char *)uuid->bytes);
    return CUDA_SUCCESS;
}

API(cuDeviceGetUuid, , 9020, AFTER_INIT, (CUuuid *, uuid), (CUdevice, device)) {
    return do_cuDeviceGetUuid_v2(uuid, device);
}

API(cuDeviceTotalMem, _v2, 3020, AFTER_INIT, (size_t *, size), (CUdevice, device)) {
    VALID(size);
    TRY(device_check(device));
    *size = host_memory;
    return CUDA_SUCCESS;
}

API(cuDeviceGetPCIBusId, , 4010, AFTER_INIT, (char *, text), (int, size), (CUdevice, device)) {
    VALID(text && size > 0);
    TRY(device_check(device));
    snprintf(text, (size_t)size, "0000:%02X:00.0", devices[device].gpu + 1);
    return CUDA_SUCCESS;
}

API(cuDeviceGetByPCIBusId, , 4010, AFTER_INIT, (CUdevice *, device), (const char *, text)) {
    VALID(device && text && strchr(text, ':'));
    const char *bus = strchr(text, ':') == strrchr(text, ':') ? text : strchr(text, ':') + 1;
    *device = device_of_gpu((unsigned)strtoul(bus, NULL, 16) - 1);
    return device_check(*device);
}

#define ATTRIBUTE(name) CU_DEVICE_ATTRIBUTE_##name

// Those of a data-centre card of compute capability 8.0. What is not listed is zero.
static const int ATTRIBUTES[ATTRIBUTE(MAX)] = {
    [ATTRIBUTE(MAX_THREADS_PER_BLOCK)] = MAX_THREADS_PER_BLOCK,
    [ATTRIBUTE(MAX_BLOCK_DIM_X)] = 1024,
    [ATTRIBUTE(MAX_BLOCK_DIM_Y)] = 1024,
    [ATTRIBUTE(MAX_BLOCK_DIM_Z)] = 64,
    [ATTRIBUTE(MAX_GRID_DIM_X)] = INT32_MAX,
    [ATTRIBUTE(MAX_GRID_DIM_Y)] = UINT16_MAX,
    [ATTRIBUTE(MAX_GRID_DIM_Z)] = UINT16_MAX,
    [ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK)] = SHARED_MEMORY_PER_BLOCK,
    [ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)] = SHARED_MEMORY_OPT_IN,
    [ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)] = SHARED_MEMORY_PER_MULTIPROCESSOR,
    [ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK)] = 1024,
    [ATTRIBUTE(TOTAL_CONSTANT_MEMORY)] = 65536,
    [ATTRIBUTE(WARP_SIZE)] = 32,
    [ATTRIBUTE(MAX_PITCH)] = INT32_MAX,
    [ATTRIBUTE(MAX_REGISTERS_PER_BLOCK)] = 65536,
    [ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR)] = 65536,
    [ATTRIBUTE(CLOCK_RATE)] = 1400000,
    [ATTRIBUTE(MEMORY_CLOCK_RATE)] = 1200000,
    [ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH)] = 5120,
    [ATTRIBUTE(L2_CACHE_SIZE)] = 40 << 20,
    [ATTRIBUTE(TEXTURE_ALIGNMENT)] = 512,
    [ATTRIBUTE(TEXTURE_PITCH_ALIGNMENT)] = 32,
    [ATTRIBUTE(SURFACE_ALIGNMENT)] = 512,
    [ATTRIBUTE(MULTIPROCESSOR_COUNT)] = MULTIPROCESSORS,
    [ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR)] = MAX_THREADS_PER_MULTIPROCESSOR,
    [ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR)] = MAX_BLOCKS_PER_MULTIPROCESSOR,
    [ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR)] = 8,
    [ATTRIBUTE(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)] = 2,
    [ATTRIBUTE(ASYNC_ENGINE_COUNT)] = 3,
    [ATTRIBUTE(GPU_OVERLAP)] = 1,
    [ATTRIBUTE(CAN_MAP_HOST_MEMORY)] = 1,
    [ATTRIBUTE(CONCURRENT_KERNELS)] = 1,
    [ATTRIBUTE(UNIFIED_ADDRESSING)] = 1,
    [ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED)] = 1,
    [ATTRIBUTE(GLOBAL_L1_CACHE_SUPPORTED)] = 1,
    [ATTRIBUTE(LOCAL_L1_CACHE_SUPPORTED)] = 1,
    [ATTRIBUTE(MANAGED_MEMORY)] = 1,
    [ATTRIBUTE(CONCURRENT_MANAGED_ACCESS)] = 1,
    [ATTRIBUTE(COMPUTE_PREEMPTION_SUPPORTED)] = 1,
    [ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)] = 1,
    [ATTRIBUTE(COOPERATIVE_LAUNCH)] = 1,
    [ATTRIBUTE(COOPERATIVE_MULTI_DEVICE_LAUNCH)] = 1,
    [ATTRIBUTE(HOST_REGISTER_SUPPORTED)] = 1,
    [ATTRIBUTE(READ_ONLY_HOST_REGISTER_SUPPORTED)] = 1,
    [ATTRIBUTE(MEMORY_POOLS_SUPPORTED)] = 1,
    [ATTRIBUTE(CAN_USE_64_BIT_STREAM_MEM_OPS)] = 1,
    [ATTRIBUTE(CAN_USE_STREAM_WAIT_VALUE_NOR)] = 1,
    [ATTRIBUTE(IPC_EVENT_SUPPORTED)] = 1,
};

static int attribute_value(CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case ATTRIBUTE(PCI_BUS_ID):
        return (int)devices[device].gpu + 1;
    case ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED):
    case ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED):
        return !switches.no_vmm; // even where export then fails: attributes can lie
    case ATTRIBUTE(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED):
        return device_offers_host_handles(CU_MEM_LOCATION_TYPE_HOST);
    case ATTRIBUTE(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED):
        return device_offers_host_handles(CU_MEM_LOCATION_TYPE_HOST_NUMA);
    case ATTRIBUTE(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED):
    case ATTRIBUTE(GPU_DIRECT_RDMA_SUPPORTED):
    case ATTRIBUTE(DMA_BUF_SUPPORTED):
        return switches.rdma;
    case ATTRIBUTE(MEM_DECOMPRESS_ALGORITHM_MASK):
        return switches.decompression ? CU_MEM_DECOMPRESS_ALGORITHM_DEFLATE : 0;
    default:
        return ATTRIBUTES[attribute];
    }
}

API(cuDeviceGetAttribute, , 2000, AFTER_INIT, (int *, value), (CUdevice_attribute, attribute),
    (CUdevice, device)) {
    VALID(value && attribute > 0 && attribute < ATTRIBUTE(MAX));
    TRY(device_check(device));
    *value = attribute_value(attribute, device);
    return CUDA_SUCCESS;
}

API(cuDeviceComputeCapability, , 2000, AFTER_INIT, (int *, major), (int *, minor),
    (CUdevice, device)) {
    TRY(do_cuDeviceGetAttribute(major, ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR), device));
    return do_cuDeviceGetAttribute(minor, ATTRIBUTE(COMPUTE_CAPABILITY_MINOR), device);
}

API(cuDeviceCanAccessPeer, , 4000, AFTER_INIT, (int *, can), (CUdevice, device), (CUdevice, peer)) {
    VALID(can);
    TRY(device_check(device));
    TRY(device_check(peer));
    *can = device != peer && !switches.no_peers;
    return CUDA_SUCCESS;
}
