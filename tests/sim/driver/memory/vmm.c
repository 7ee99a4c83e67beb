// Virtual memory management. None of these calls waits for queued or running work.
#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/memory/region.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

enum {
    VMM = HEALTHY | UNSAFE
};

static CUresult check_supported(void) {
    if (switches.vmm_needs_context && !context_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    return switches.no_vmm ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

static bool is_granular(size_t value) {
    return value % switches.granularity == 0;
}

static struct block *handle_block(CUmemGenericAllocationHandle handle) {
    return object_find((void *)handle, OBJECT_HANDLE);
}

// Takes over one reference.
static CUmemGenericAllocationHandle handle_give(struct block *block) {
    if (block->handles++ == 0)
        object_add(&block->object, OBJECT_HANDLE);
    return (uintptr_t)block;
}

static bool is_host_place(CUmemLocationType type) {
    return type == CU_MEM_LOCATION_TYPE_HOST || type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
}

// The host has one NUMA node, and only memory that names it can be exported.
static CUresult host_properties_check(const CUmemAllocationProp *properties) {
    const CUmemLocation *place = &properties->location;
    VALID(device_offers_host_handles(place->type));
    VALID(place->type == CU_MEM_LOCATION_TYPE_HOST ? !properties->requestedHandleTypes
                                                   : place->id == 0);
    VALID(!properties->allocFlags.gpuDirectRDMACapable && !properties->allocFlags.usage);
    return CUDA_SUCCESS;
}

static CUresult properties_check(const CUmemAllocationProp *properties) {
    TRY(check_supported());
    VALID(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    return is_host_place(properties->location.type) ? host_properties_check(properties)
                                                    : device_check_location(&properties->location);
}

API(cuMemGetAllocationGranularity, , 10020, VMM, (size_t *, granularity),
    (const CUmemAllocationProp *, properties), (CUmemAllocationGranularity_flags, option)) {
    TRY(properties_check(properties));
    VALID(granularity && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    *granularity = switches.granularity;
    return CUDA_SUCCESS;
}

API(cuMemCreate, , 10020, VMM, (CUmemGenericAllocationHandle *, handle), (size_t, size),
    (const CUmemAllocationProp *, properties), (unsigned long long, flags)) {
    TRY(properties_check(properties));
    VALID(handle && size && is_granular(size) && flags == 0);
    if (properties->requestedHandleTypes & ~DESCRIPTOR)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (properties->allocFlags.gpuDirectRDMACapable && !switches.rdma)
        return CUDA_ERROR_INVALID_DEVICE;
    bool decompresses = properties->allocFlags.usage == CU_MEM_CREATE_USAGE_HW_DECOMPRESS;
    VALID(!properties->allocFlags.usage || (decompresses && switches.decompression));
    if (decompresses && properties->requestedHandleTypes && switches.decompression == 2)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct block *block;
    if (!is_host_place(properties->location.type))
        TRY(block_create(properties->location.id, size, &block));
    else if (switches.host_handles == HOST_HANDLES_FAIL)
        return CUDA_ERROR_INVALID_VALUE;
    else
        TRY(block_create_on_host(properties->location.type, size, &block));
    block->exportable = properties->requestedHandleTypes == DESCRIPTOR;
    block->rdma = properties->allocFlags.gpuDirectRDMACapable;
    block->decompresses = decompresses;
    *handle = handle_give(block);
    return CUDA_SUCCESS;
}

API(cuMemRelease, , 10020, VMM, (CUmemGenericAllocationHandle, handle)) {
    TRY(check_supported());
    struct block *block = handle_block(handle);
    if (!block) {
        complain("cuMemRelease of %#llx, which is no handle: a real driver may crash", handle);
        abort();
    }
    if (--block->handles == 0)
        object_remove(&block->object);
    block_release(block);
    return CUDA_SUCCESS;
}

API(cuMemRetainAllocationHandle, , 11000, VMM, (CUmemGenericAllocationHandle *, handle),
    (void *, address)) {
    TRY(check_supported());
    const struct region *region = region_at((uintptr_t)address);
    VALID(handle && region && region->kind == REGION_MAPPING);
    region->block->references++;
    *handle = handle_give(region->block);
    return CUDA_SUCCESS;
}

API(cuMemGetAllocationPropertiesFromHandle, , 10020, VMM, (CUmemAllocationProp *, properties),
    (CUmemGenericAllocationHandle, handle)) {
    const struct block *block = handle_block(handle);
    VALID(properties && block);
    *properties = (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = block->exportable ? DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE,
        .location = {block->host_place ? block->host_place : CU_MEM_LOCATION_TYPE_DEVICE,
                     block->device},
        .allocFlags.gpuDirectRDMACapable = block->rdma,
    };
    return CUDA_SUCCESS;
}

static CUresult check_shareable(CUmemAllocationHandleType type) {
    TRY(check_supported());
    return switches.no_export || type != DESCRIPTOR ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

API(cuMemExportToShareableHandle, , 10020, VMM, (void *, descriptor),
    (CUmemGenericAllocationHandle, handle), (CUmemAllocationHandleType, type),
    (unsigned long long, flags)) {
    TRY(check_shareable(type));
    struct block *block = handle_block(handle);
    VALID(descriptor && block && block->exportable && flags == 0);
    return block_export(block, descriptor);
}

API(cuMemImportFromShareableHandle, , 10020, VMM, (CUmemGenericAllocationHandle *, handle),
    (void *, descriptor), (CUmemAllocationHandleType, type)) {
    TRY(check_shareable(type));
    VALID(handle);
    struct block *block;
    TRY(block_import((int)(intptr_t)descriptor, &block));
    *handle = handle_give(block);
    return CUDA_SUCCESS;
}

API(cuMemAddressReserve, , 10020, VMM, (CUdeviceptr *, address), (size_t, size),
    (size_t, alignment), (CUdeviceptr, hint), (unsigned long long, flags)) {
    static unsigned hints;
    TRY(check_supported());
    size_t host_page = (size_t)getpagesize();
    VALID(address && size && size % host_page == 0 && hint % host_page == 0 && flags == 0);
    VALID((alignment & (alignment - 1)) == 0);
    // No alignment is promised for 0, but llama.cpp and PyTorch count on it for whole granules.
    size_t least = is_granular(size) ? switches.granularity : host_page;
    if (hint && hints++ % 2 == 0)
        hint = 0;
    // Where a real driver's first reservation has been seen to begin.
    if (!hint)
        hint = 0x302000000;
    CUdeviceptr start = addresses_reserve(size, alignment > least ? alignment : least, hint);
    if (!start)
        return CUDA_ERROR_OUT_OF_MEMORY;
    reservation_add((struct range){start, size});
    *address = start;
    return CUDA_SUCCESS;
}

API(cuMemAddressFree, , 10020, VMM, (CUdeviceptr, address), (size_t, size)) {
    TRY(check_supported());
    struct reservation *reservation = reservation_overlapping(address, 1);
    VALID(reservation && reservation->range.start == address && reservation->range.size == size);
    VALID(reservation->mappings == 0);
    reservation_remove(reservation);
    munmap((void *)address, size);
    return CUDA_SUCCESS;
}

API(cuMemMap, , 10020, VMM, (CUdeviceptr, address), (size_t, size), (size_t, offset),
    (CUmemGenericAllocationHandle, handle), (unsigned long long, flags)) {
    TRY(check_supported());
    struct block *block = handle_block(handle);
    VALID(block && flags == 0 && size && is_granular(size) && is_granular(address));
    if (offset != 0 || size != block->size)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct reservation *reservation = reservation_overlapping(address, 1);
    VALID(reservation && size <= reservation->range.start + reservation->range.size - address);
    VALID(!region_overlapping(address, size));
    TRY(block_map(block, address, PROT_NONE));
    block->references++;
    reservation->mappings++;
    region_add(&(struct region){.range = {address, size},
                                .kind = REGION_MAPPING,
                                .device = block->device,
                                .block = block,
                                .block_start = address,
                                .reservation = reservation});
    return CUDA_SUCCESS;
}

// Whole, adjacent mappings of one reservation.
static CUresult check_whole_mappings(CUdeviceptr address, size_t size) {
    TRY(check_supported());
    const struct reservation *reservation = reservation_overlapping(address, 1);
    VALID(reservation && size);
    for (size_t done = 0; done < size;) {
        const struct region *region = region_at(address + done);
        VALID(region && region->reservation == reservation);
        VALID(region->range.start == address + done && region->range.size <= size - done);
        done += region->range.size;
    }
    return CUDA_SUCCESS;
}

API(cuMemUnmap, , 10020, VMM, (CUdeviceptr, address), (size_t, size)) {
    TRY(check_whole_mappings(address, size));
    TRY(addresses_clear(address, size));
    for (size_t done = 0; done < size;) {
        struct region *region = region_at(address + done);
        done += region->range.size;
        region->reservation->mappings--;
        block_release(region->block);
        region_remove(region);
    }
    return CUDA_SUCCESS;
}

API(cuMemSetAccess, , 10020, VMM, (CUdeviceptr, address), (size_t, size),
    (const CUmemAccessDesc *, changes), (size_t, count)) {
    TRY(check_whole_mappings(address, size));
    TRY(rights_check(changes, count));
    const struct block *first = region_at(address)->block;
    for (size_t i = 0; i < count; i++)
        if (switches.no_peers && !first->host_place && changes[i].location.id != first->device)
            return CUDA_ERROR_INVALID_DEVICE;
    for (size_t done = 0; done < size;) {
        struct region *region = region_at(address + done);
        struct rights rights = region->rights;
        rights_change(&rights, changes, count);
        int protection = (rights.read ? PROT_READ : 0) | (rights.write ? PROT_WRITE : 0);
        if (mprotect((void *)region->range.start, region->range.size, protection) != 0)
            return CUDA_ERROR_OUT_OF_MEMORY;
        region->rights = rights;
        done += region->range.size;
    }
    return CUDA_SUCCESS;
}

API(cuMemGetAccess, , 10020, VMM, (unsigned long long *, flags), (const CUmemLocation *, location),
    (CUdeviceptr, address)) {
    TRY(check_supported());
    TRY(device_check_location(location));
    const struct region *region = region_at(address);
    VALID(flags && region && region->kind == REGION_MAPPING);
    *flags = rights_flags(region->rights, location->id);
    return CUDA_SUCCESS;
}

// No simulated device could use a dma-buf, so the descriptor only stands for one.
API(cuMemGetHandleForAddressRange, , 11070, IN_CONTEXT | UNSAFE, (void *, descriptor),
    (CUdeviceptr, address), (size_t, size), (CUmemRangeHandleType, type),
    (unsigned long long, flags)) {
    if (!switches.rdma)
        return CUDA_ERROR_NOT_SUPPORTED;
    VALID(descriptor && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && size);
    VALID((address | size) % (size_t)getpagesize() == 0);
    const struct region *first = region_at(address);
    VALID(first && range_access(address, size, first->device) >= ACCESS_READ);
    for (CUdeviceptr at = address; at - address < size;) {
        const struct region *region = region_at(at);
        VALID(region->block && region->block->rdma);
        VALID(region->device == first->device && region->rights.write == first->rights.write);
        at = region->range.start + region->range.size;
    }
    *(int *)descriptor = eventfd(0, EFD_CLOEXEC);
    return *(int *)descriptor < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}
