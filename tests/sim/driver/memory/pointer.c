// What the driver says about an address.
#include "tests/sim/driver/memory/region.h"
#include "tests/sim/driver/work/stream.h"

#define ATTRIBUTE(name) CU_POINTER_ATTRIBUTE_##name

static size_t attribute_size(CUpointer_attribute attribute) {
    switch (attribute) {
    case ATTRIBUTE(MEMORY_TYPE):
    case ATTRIBUTE(SYNC_MEMOPS):
    case ATTRIBUTE(IS_MANAGED):
    case ATTRIBUTE(DEVICE_ORDINAL):
    case ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE):
    case ATTRIBUTE(MAPPED):
    case ATTRIBUTE(IS_GPU_DIRECT_RDMA_CAPABLE):
    case ATTRIBUTE(ACCESS_FLAGS):
        return sizeof(uint32_t);
    case ATTRIBUTE(IS_HW_DECOMPRESS_CAPABLE):
        return sizeof(bool);
    default:
        return sizeof(uint64_t);
    }
}

static uint64_t access_flags(const struct region *region) {
    const struct context *context = context_current();
    switch (context ? region_kernel_access(region, context) : ACCESS_NONE) {
    case ACCESS_WRITE:
        return ATTRIBUTE(ACCESS_FLAG_READWRITE);
    case ACCESS_READ:
        return ATTRIBUTE(ACCESS_FLAG_READ);
    default:
        return ATTRIBUTE(ACCESS_FLAG_NONE);
    }
}

static bool is_out_of_reach(const struct region *region) {
    const struct context *context = context_current();
    return context && region->block && region->device != context->device &&
           region_kernel_access(region, context) == ACCESS_NONE;
}

static uint64_t attribute_value(const struct region *region, CUpointer_attribute attribute,
                                CUdeviceptr address) {
    const struct range *whole = region->reservation ? &region->reservation->range : &region->range;
    const struct block *block = region->block;
    switch (attribute) {
    case ATTRIBUTE(CONTEXT):
        return (uintptr_t)region->context;
    case ATTRIBUTE(MEMORY_TYPE):
        return region_is_on_device(region) && !(block && block->host_place) ? CU_MEMORYTYPE_DEVICE
                                                                            : CU_MEMORYTYPE_HOST;
    case ATTRIBUTE(DEVICE_POINTER):
        return is_out_of_reach(region) ? 0 : address;
    case ATTRIBUTE(HOST_POINTER):
        return block ? 0 : address;
    case ATTRIBUTE(SYNC_MEMOPS):
        return region->sync_memops;
    case ATTRIBUTE(BUFFER_ID):
        return region->id;
    case ATTRIBUTE(IS_MANAGED):
        return region->kind == REGION_MANAGED;
    case ATTRIBUTE(DEVICE_ORDINAL):
        return (uint64_t)region->device;
    case ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE):
        return region->kind == REGION_ORDINARY;
    case ATTRIBUTE(RANGE_START_ADDR):
        return whole->start;
    case ATTRIBUTE(RANGE_SIZE):
        return whole->size;
    case ATTRIBUTE(MAPPED):
        return true;
    case ATTRIBUTE(ALLOWED_HANDLE_TYPES):
        return region->reservation && block->exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                        : CU_MEM_HANDLE_TYPE_NONE;
    case ATTRIBUTE(IS_GPU_DIRECT_RDMA_CAPABLE):
        return block && block->rdma;
    case ATTRIBUTE(IS_HW_DECOMPRESS_CAPABLE):
        return block && block->decompresses;
    case ATTRIBUTE(ACCESS_FLAGS):
        return access_flags(region);
    case ATTRIBUTE(MEMPOOL_HANDLE):
        return (uintptr_t)region->pool;
    case ATTRIBUTE(MAPPING_SIZE):
        return block ? block->size : region->range.size;
    case ATTRIBUTE(MAPPING_BASE_ADDR):
        return block ? region->block_start : region->range.start;
    case ATTRIBUTE(MEMORY_BLOCK_ID):
        return block ? block->charge.serial : region->id;
    default:
        return 0;
    }
}

// An address that the driver does not know gets default values.
API(cuPointerGetAttributes, , 7000, HEALTHY, (unsigned, count), (CUpointer_attribute *, attributes),
    (void **, values), (CUdeviceptr, address)) {
    VALID(count && attributes && values);
    const struct region *region = region_at(address);
    for (unsigned i = 0; i < count; i++) {
        CUpointer_attribute attribute = attributes[i];
        VALID(values[i] && attribute > 0 && attribute <= ATTRIBUTE(IS_HW_DECOMPRESS_CAPABLE));
        VALID(attribute != ATTRIBUTE(P2P_TOKENS));
        uint64_t value = attribute == ATTRIBUTE(DEVICE_ORDINAL) ? (uint64_t)CU_DEVICE_INVALID : 0;
        if (region)
            value = attribute_value(region, attribute, address);
        memcpy(values[i], &value, attribute_size(attribute)); // CUDA's hosts are little-endian
    }
    return CUDA_SUCCESS;
}

API(cuPointerGetAttribute, , 4000, HEALTHY, (void *, value), (CUpointer_attribute, attribute),
    (CUdeviceptr, address)) {
    const struct region *region = region_at(address);
    VALID(region && !(attribute == ATTRIBUTE(HOST_POINTER) && region->block));
    if (attribute == ATTRIBUTE(DEVICE_POINTER)) {
        TRY(context_find(NULL, &(struct context *){NULL}));
        VALID(!is_out_of_reach(region));
    }
    return do_cuPointerGetAttributes(1, &attribute, &value, address);
}

API(cuPointerSetAttribute, , 6000, HEALTHY, (const void *, value), (CUpointer_attribute, attribute),
    (CUdeviceptr, address)) {
    struct region *region = region_at(address);
    VALID(value && region && attribute == ATTRIBUTE(SYNC_MEMOPS));
    if (region->kind == REGION_MAPPING)
        return CUDA_ERROR_NOT_SUPPORTED;
    region->sync_memops = *(const char *)value != 0;
    // The synchronous copies and fills that are still on their way.
    struct stream *legacy = region->context ? region->context->legacy_stream : NULL;
    return region->sync_memops && legacy ? stream_wait(legacy) : CUDA_SUCCESS;
}

API(cuMemGetAddressRange, _v2, 3020, IN_CONTEXT, (CUdeviceptr *, start), (size_t *, size),
    (CUdeviceptr, address)) {
    const struct region *region = region_at(address);
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    if (start)
        *start = region->range.start;
    if (size)
        *size = region->range.size;
    return CUDA_SUCCESS;
}
