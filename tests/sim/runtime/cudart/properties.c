/* CUDA 13 dropped members from the middle of cudaDeviceProp, so its header cannot describe the
 * struct that callers of 12 pass. The two agree up to totalGlobalMem; the rest is this table. */
#include "tests/sim/runtime/cudart/properties.h"

#include <stdbool.h>
#include <string.h>

#include "tests/sim/runtime/common/release.h"

#define INT(name)                                                                                  \
    { CU_DEVICE_ATTRIBUTE_##name, sizeof(int), false }
#define DROPPED(name)                                                                              \
    { CU_DEVICE_ATTRIBUTE_##name, sizeof(int), true }
#define SIZE(name)                                                                                 \
    { CU_DEVICE_ATTRIBUTE_##name, sizeof(size_t), false }

static const struct member {
    CUdevice_attribute attribute;
    unsigned width;
    bool is_dropped;
} members[] = {
    SIZE(MAX_SHARED_MEMORY_PER_BLOCK),
    INT(MAX_REGISTERS_PER_BLOCK),
    INT(WARP_SIZE),
    SIZE(MAX_PITCH),
    INT(MAX_THREADS_PER_BLOCK),
    INT(MAX_BLOCK_DIM_X),
    INT(MAX_BLOCK_DIM_Y),
    INT(MAX_BLOCK_DIM_Z),
    INT(MAX_GRID_DIM_X),
    INT(MAX_GRID_DIM_Y),
    INT(MAX_GRID_DIM_Z),
    DROPPED(CLOCK_RATE),
    SIZE(TOTAL_CONSTANT_MEMORY),
    INT(COMPUTE_CAPABILITY_MAJOR),
    INT(COMPUTE_CAPABILITY_MINOR),
    SIZE(TEXTURE_ALIGNMENT),
    SIZE(TEXTURE_PITCH_ALIGNMENT),
    DROPPED(GPU_OVERLAP),
    INT(MULTIPROCESSOR_COUNT),
    DROPPED(KERNEL_EXEC_TIMEOUT),
    INT(INTEGRATED),
    INT(CAN_MAP_HOST_MEMORY),
    DROPPED(COMPUTE_MODE),
    {.width = 39 * sizeof(int)},                /* texture and surface limits, left at zero */
    {.width = sizeof(int), .is_dropped = true}, /* one more of them */
    SIZE(SURFACE_ALIGNMENT),
    INT(CONCURRENT_KERNELS),
    INT(ECC_ENABLED),
    INT(PCI_BUS_ID),
    INT(PCI_DEVICE_ID),
    INT(PCI_DOMAIN_ID),
    INT(TCC_DRIVER),
    INT(ASYNC_ENGINE_COUNT),
    INT(UNIFIED_ADDRESSING),
    DROPPED(MEMORY_CLOCK_RATE),
    INT(GLOBAL_MEMORY_BUS_WIDTH),
    INT(L2_CACHE_SIZE),
    INT(MAX_PERSISTING_L2_CACHE_SIZE),
    INT(MAX_THREADS_PER_MULTIPROCESSOR),
    INT(STREAM_PRIORITIES_SUPPORTED),
    INT(GLOBAL_L1_CACHE_SUPPORTED),
    INT(LOCAL_L1_CACHE_SUPPORTED),
    SIZE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    INT(MAX_REGISTERS_PER_MULTIPROCESSOR),
    INT(MANAGED_MEMORY),
    INT(MULTI_GPU_BOARD),
    INT(MULTI_GPU_BOARD_GROUP_ID),
    INT(HOST_NATIVE_ATOMIC_SUPPORTED),
    DROPPED(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
    INT(PAGEABLE_MEMORY_ACCESS),
    INT(CONCURRENT_MANAGED_ACCESS),
    INT(COMPUTE_PREEMPTION_SUPPORTED),
    INT(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
    INT(COOPERATIVE_LAUNCH),
    DROPPED(COOPERATIVE_MULTI_DEVICE_LAUNCH),
    SIZE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    INT(PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES),
    INT(DIRECT_MANAGED_MEM_ACCESS_FROM_HOST),
    INT(MAX_BLOCKS_PER_MULTIPROCESSOR),
    INT(MAX_ACCESS_POLICY_WINDOW_SIZE),
    SIZE(RESERVED_SHARED_MEMORY_PER_BLOCK),
    INT(HOST_REGISTER_SUPPORTED),
    INT(SPARSE_CUDA_ARRAY_SUPPORTED),
    INT(READ_ONLY_HOST_REGISTER_SUPPORTED),
    INT(TIMELINE_SEMAPHORE_INTEROP_SUPPORTED),
    INT(MEMORY_POOLS_SUPPORTED),
    INT(GPU_DIRECT_RDMA_SUPPORTED),
    INT(GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS),
    INT(GPU_DIRECT_RDMA_WRITES_ORDERING),
    INT(MEMPOOL_SUPPORTED_HANDLE_TYPES),
    INT(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED),
    INT(IPC_EVENT_SUPPORTED),
    INT(CLUSTER_LAUNCH),
    INT(UNIFIED_FUNCTION_POINTERS),
};

static void members_fill(char *properties, int device) {
    size_t offset = offsetof(struct cudaDeviceProp, sharedMemPerBlock);
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) {
        struct member member = members[i];
        if (member.is_dropped && release.major >= 13)
            continue;
        if (member.width == sizeof(size_t))
            offset = (offset + member.width - 1) / member.width * member.width;
        /* What the driver does not know stays zero. Both CUDA hosts are little-endian, so an
         * int is also the low half of a size_t. */
        if (member.attribute)
            DRIVER(cuDeviceGetAttribute, (int *)(properties + offset), member.attribute, device);
        offset += member.width;
    }
}

CUresult properties_get(struct cudaDeviceProp *properties, size_t size, int device) {
    if (!properties)
        return CUDA_ERROR_INVALID_VALUE;
    memset(properties, 0, size);
    TRY(DRIVER(cuDeviceGetName, properties->name, sizeof properties->name, device));
    TRY(DRIVER(cuDeviceGetUuid, &properties->uuid, device));
    TRY(DRIVER(cuDeviceTotalMem, &properties->totalGlobalMem, device));
    members_fill((char *)properties, device);
    return CUDA_SUCCESS;
}
