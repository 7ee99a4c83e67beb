/* Answers about addresses in the program's reservations, as the driver would give them. Without the
 * lock, since Triton asks about every tensor of every launch. */
#include "shim/calls/mappings/give.h"
#include "shim/calls/mappings/mappings.h"
#include "shim/calls/mappings/stand_in.h"
#include "shim/calls/objects/objects.h"

bool mappings_contain(CUdeviceptr address) {
    const struct allocation *allocation = allocation_at(address);
    return allocation && allocation->reserved;
}

struct site {
    const struct allocation *reservation;
    const struct stand_in *stand_in; /* or NULL where the driver has the mapping */
};

/* Fails if the program has nothing mapped there, though we may have. */
static bool locate(CUdeviceptr address, struct site *site) {
    const struct allocation *reservation = allocation_at(address);
    if (!reservation || !reservation->reserved)
        return false;
    *site = (struct site){reservation,
                          reservation->reserved_pages[page_index(reservation, address)].mapped};
    return !site->stand_in || site->stand_in->state != STAND_IN_LEFT;
}

static uint64_t own_gpu(const struct stand_in *stand_in) {
    return UINT64_C(1) << stand_in->device->ordinal;
}

static uint64_t gpus_with_access(const struct stand_in *stand_in) {
    return stand_in->state == STAND_IN_MAPPED ? 0 : own_gpu(stand_in) | stand_in->peers;
}

CUresult mappings_get_access(unsigned long long *flags, const CUmemLocation *location,
                             CUdeviceptr address) {
    struct site site;
    if (!arena_contains(address))
        return RESULT_NOT_OURS;
    const bool mapped = locate(address, &site);
    if (mapped && !site.stand_in)
        return RESULT_NOT_OURS;
    if (!flags || !location || location->type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    const CUresult exists = driver.cuDeviceGet(&(CUdevice){0}, location->id);
    if (exists != CUDA_SUCCESS || !mapped)
        return exists ? exists : CUDA_ERROR_INVALID_VALUE;
    *flags = is_among(gpus_with_access(site.stand_in), location->id)
                 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                 : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}

CUresult mappings_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    struct site site;
    if (!locate(address, &site))
        return CUDA_ERROR_NOT_FOUND;
    if (!site.stand_in)
        return RESULT_NOT_OURS;
    if (base)
        *base = stand_in_address(site.stand_in);
    if (size)
        *size = site.stand_in->part.size;
    return CUDA_SUCCESS;
}

static CUresult answer_for_stand_in(void *data, CUpointer_attribute attribute, CUdeviceptr address,
                                    const struct stand_in *it) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return GIVE(void *, NULL);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return GIVE(unsigned, CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return give_device_pointer(data, address, own_gpu(it) | gpus_with_access(it));
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return GIVE(unsigned, 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return GIVE(uint64_t, it->name);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return GIVE(int, it->device->ordinal);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return GIVE(CUdeviceptr, stand_in_address(it));
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return GIVE(size_t, it->part.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return GIVE(unsigned, 1);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return GIVE(uint64_t, it->properties.requestedHandleTypes);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return GIVE(unsigned, it->properties.allocFlags.gpuDirectRDMACapable);
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        return GIVE(bool, false);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        return give_access_flags(data, gpus_with_access(it));
    default: {
        const CUresult result = attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS
                                    ? mappings_pin(address, 0)
                                    : memory_before_embedding(address);
        return result ? result : driver.cuPointerGetAttribute(data, attribute, address);
    }
    }
}

/* The driver would name the arena. */
static bool answer_range(void *data, CUpointer_attribute attribute, struct site site) {
    if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        GIVE(CUdeviceptr, site.reservation->base);
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        GIVE(size_t, site.reservation->reserved);
    else
        return false;
    return true;
}

CUresult mappings_attribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    struct site site;
    if (!data || !locate(address, &site))
        return CUDA_ERROR_INVALID_VALUE;
    const CUresult result =
        site.stand_in ? CUDA_SUCCESS : driver.cuPointerGetAttribute(data, attribute, address);
    return result || answer_range(data, attribute, site) || !site.stand_in
               ? result
               : answer_for_stand_in(data, attribute, address, site.stand_in);
}

/* The plural form gives defaults where the singular one fails. */
CUresult mappings_attributes(unsigned count, CUpointer_attribute *attributes, void **data,
                             CUdeviceptr address) {
    struct site site;
    if (!locate(address, &site))
        return driver.cuPointerGetAttributes(count, attributes, data, 0);
    CUresult result = site.stand_in
                          ? CUDA_SUCCESS
                          : driver.cuPointerGetAttributes(count, attributes, data, address);
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++)
        if (!data[i])
            result = CUDA_ERROR_INVALID_VALUE;
        else if (site.stand_in)
            result = give_in_plural(data[i], attributes[i], address,
                                    mappings_attribute(data[i], attributes[i], address));
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
                 attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            mappings_attribute(data[i], attributes[i], address);
    return result;
}
