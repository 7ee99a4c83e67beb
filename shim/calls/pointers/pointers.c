/* The driver's own answers would describe single mappings or the whole arena, and a deferred page
 * not at all. */
#include "shim/calls/pointers/pointers.h"

#include <string.h>

#include "shim/calls/mappings/mappings.h"
#include "shim/calls/mappings/stand_in.h"
#include "shim/calls/objects/objects.h"
#include "shim/space/exposed.h"
#include "shim/sync/drain.h"

enum pointee {
    POINTS_TO_NOTHING,
    POINTS_TO_ALLOCATION,
    POINTS_TO_MAPPING,        /* of a stand-in, in a reservation of the program */
    POINTS_TO_DRIVERS_MAPPING /* there too; only the range is set, and the driver knows the rest */
};

/* What the program has at an address of the arena. Finding that out takes no lock, since Triton
 * asks about every tensor of every launch. */
struct description {
    enum pointee kind;
    CUdeviceptr range_base, base; /* of the reservation and of the mapping, or both the same */
    size_t range_size, size;
    uint64_t id;
    const struct device *device;
    uint64_t gpus; /* a bit for each GPU whose kernels may use it */
    CUcontext context;
    CUmemoryPool stream_pool;
    uint64_t handle_types;
    bool sync_memops, fit_for_ipc, fit_for_rdma;
};

/* Far above any of the driver's, which counts up. */
#define BUFFER_ID_BASE (UINT64_C(1) << 62)

static struct description describe_mapping(const struct allocation *reservation,
                                           CUdeviceptr address) {
    const struct stand_in *stand_in = reservation->mapped[page_index(reservation, address)];
    struct description it = {POINTS_TO_DRIVERS_MAPPING, .range_base = reservation->base,
                             .range_size = reservation->reserved};
    if (!stand_in)
        return it;
    it.kind = stand_in->state == STAND_IN_LEFT ? POINTS_TO_NOTHING : POINTS_TO_MAPPING;
    it.base = stand_in_address(stand_in);
    it.size = stand_in->part.size;
    it.id = stand_in->name;
    it.device = stand_in->device;
    if (stand_in->state != STAND_IN_MAPPED)
        it.gpus = UINT64_C(1) << it.device->ordinal | stand_in->peers;
    it.handle_types = stand_in->properties.requestedHandleTypes;
    it.fit_for_rdma = stand_in->properties.allocFlags.gpuDirectRDMACapable;
    return it;
}

/* A record is recycled under a new serial, and owns its addresses only once it is whole. */
static struct description describe(CUdeviceptr address) {
    const struct allocation *found = allocation_at(address);
    if (found && found->reserved)
        return describe_mapping(found, address);
    const uint64_t serial = found ? found->serial : 0;
    if (!serial || allocation_at(address) != found || found->life != ALLOCATION_LIVE)
        return (struct description){0};
    const struct block block = block_at(found, address);
    const struct device *device = found->device;
    struct description it = {.range_base = block.base,
                             .base = block.base,
                             .range_size = block.size,
                             .size = block.size,
                             .id = BUFFER_ID_BASE + serial * MOST_BLOCKS + block.index,
                             .device = device,
                             .gpus = UINT64_C(1) << device->ordinal | device->vmm.peers,
                             .context = found->context,
                             .stream_pool = found->stream_pool,
                             .sync_memops = found->sync_memops,
                             .fit_for_ipc = !found->stream_pool && !found->opened,
                             .fit_for_rdma =
                                 device->vmm.properties.allocFlags.gpuDirectRDMACapable};
    it.kind = found->serial == serial && block.size ? POINTS_TO_ALLOCATION : POINTS_TO_NOTHING;
    return it;
}

/* Into `data`, which may not be aligned. */
#define GIVE(type, value) (memcpy(data, &(type){value}, sizeof(type)), CUDA_SUCCESS)

static CUresult pin(void *argument, struct terms terms) {
    struct allocation *allocation = allocation_at(*(CUdeviceptr *)argument);
    DEVICE_SCOPE(allocation ? allocation->device : devices); /* the thread may have no context */
    return allocation && allocation->life == ALLOCATION_LIVE ? pinning_prepare(allocation, terms)
                                                             : CUDA_ERROR_INVALID_VALUE;
}

CUresult memory_pin(CUdeviceptr address, size_t size) {
    const struct allocation *allocation = allocation_at(address);
    if (allocation && allocation->reserved)
        return mappings_pin(address, size);
    return arena_contains(address) ? slow_path(NULL, pin, &address) : CUDA_SUCCESS;
}

/* VMM memory does not take the attribute, so the whole context gets its effect. */
static void synchronise_memory_operations(CUcontext context) {
    unsigned flags = 0;
    if (driver.cuCtxSetFlags) {
        CONTEXT_SCOPE(pushed, context);
        if (pushed == CUDA_SUCCESS && driver.cuCtxGetFlags(&flags) == CUDA_SUCCESS)
            driver.cuCtxSetFlags((flags & ~(unsigned)CU_CTX_MAP_HOST) | CU_CTX_SYNC_MEMOPS);
    }
    /* DMA must not overtake earlier copies. The wait has a limit, because it covers kernels too,
     * and those of a communication library wait for the thread that registers memory. */
    drain_once();
}

/* A library sets it before it registers the memory for DMA, which no hook sees. */
static CUresult set_sync_memops(CUdeviceptr address, bool enabled) {
    CUresult result = enabled ? memory_pin(address, 0) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    CALL_SCOPE;
    DRIVER_LOCK_SCOPE;
    struct allocation *allocation = allocation_at(address);
    if (allocation && enabled && !allocation->sync_memops)
        synchronise_memory_operations(allocation->context);
    if (allocation)
        pinning_note_sync_memops(allocation, enabled);
    return CUDA_SUCCESS;
}

static bool is_among(uint64_t gpus, CUdevice gpu) {
    return gpu >= 0 && gpu < MAX_DEVICES && (gpus >> gpu & 1);
}

/* CUDA_ERROR_INVALID_VALUE if the current context's GPU is not one of them. */
static CUresult check_open_here(uint64_t gpus) {
    CUdevice here = 0;
    const CUresult result = driver.cuCtxGetDevice(&here);
    return result || is_among(gpus, here) ? result : CUDA_ERROR_INVALID_VALUE;
}

static CUresult give_device_pointer(void *data, CUdeviceptr address, const struct description *it) {
    /* With one GPU the driver is not asked, so this also succeeds without a context. */
    const CUresult result = devices->next || it->kind == POINTS_TO_MAPPING
                                ? check_open_here(UINT64_C(1) << it->device->ordinal | it->gpus)
                                : CUDA_SUCCESS;
    return result ? result : GIVE(CUdeviceptr, address);
}

static CUresult ask_driver(void *data, CUpointer_attribute attribute, CUdeviceptr address,
                           const struct description *it) {
    const CUresult result = attribute != CU_POINTER_ATTRIBUTE_P2P_TOKENS
                                ? memory_before_embedding(address)
                            : it->kind == POINTS_TO_MAPPING ? mappings_pin(address, 0)
                                                            : set_sync_memops(address, true);
    return result ? result : driver.cuPointerGetAttribute(data, attribute, address);
}

static bool is_of_range(CUpointer_attribute attribute) {
    return attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
           attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE;
}

static CUresult answer(void *data, CUpointer_attribute attribute, CUdeviceptr address,
                       const struct description *it) {
    if (!data || it->kind == POINTS_TO_NOTHING)
        return CUDA_ERROR_INVALID_VALUE;
    if (it->kind == POINTS_TO_DRIVERS_MAPPING) {
        const CUresult result = driver.cuPointerGetAttribute(data, attribute, address);
        if (result || !is_of_range(attribute))
            return result;
    }
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return GIVE(CUcontext, it->stream_pool ? NULL : it->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return GIVE(unsigned, CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return give_device_pointer(data, address, it);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return GIVE(unsigned, it->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return GIVE(uint64_t, it->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return GIVE(unsigned, 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return GIVE(int, it->device->ordinal);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return GIVE(unsigned, it->fit_for_ipc);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return GIVE(CUdeviceptr, it->range_base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return GIVE(size_t, it->range_size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return GIVE(CUdeviceptr, it->base);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return GIVE(size_t, roundup(it->size, arena.page_size));
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return GIVE(unsigned, 1);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return GIVE(uint64_t, it->handle_types);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return GIVE(unsigned, it->fit_for_rdma);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        /* Never read-only: the program may write to shared pages as to any others. */
        return GIVE(unsigned, check_open_here(it->gpus)
                                  ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE
                                  : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return GIVE(CUmemoryPool, it->stream_pool);
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        return it->kind == POINTS_TO_MAPPING ? GIVE(bool, false)
                                             : ask_driver(data, attribute, address, it);
    default:
        return ask_driver(data, attribute, address, it);
    }
}

CUresult memory_attribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    const struct description it = describe(address);
    return answer(data, attribute, address, &it);
}

/* The plural form needs no context, and gives NULL for an address that cannot be used. */
static CUresult answer_in_plural(void *data, CUpointer_attribute attribute, CUdeviceptr address,
                                 const struct description *it) {
    const CUresult result = answer(data, attribute, address, it);
    if (it->kind == POINTS_TO_DRIVERS_MAPPING)
        return CUDA_SUCCESS;
    if (!result || (attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER &&
                    attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER))
        return result;
    return GIVE(CUdeviceptr, result == CUDA_ERROR_INVALID_VALUE ? 0 : address);
}

CUresult memory_attributes(unsigned count, CUpointer_attribute *attributes, void **data,
                           CUdeviceptr address) {
    if (!attributes || !data || !count)
        return RESULT_NOT_OURS;
    const struct description it = describe(address);
    if (it.kind == POINTS_TO_NOTHING)
        return driver.cuPointerGetAttributes(count, attributes, data, 0);
    const bool is_drivers = it.kind == POINTS_TO_DRIVERS_MAPPING;
    CUresult result =
        is_drivers ? driver.cuPointerGetAttributes(count, attributes, data, address) : CUDA_SUCCESS;
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++)
        if (!data[i])
            result = CUDA_ERROR_INVALID_VALUE;
        else if (!is_drivers || is_of_range(attributes[i]))
            result = answer_in_plural(data[i], attributes[i], address, &it);
    return result;
}

CUresult memory_set_attribute(const void *value, CUpointer_attribute attribute,
                              CUdeviceptr address) {
    const enum pointee kind = describe(address).kind;
    /* The driver refuses it for a mapping, but DMA may follow all the same. */
    if (kind >= POINTS_TO_MAPPING) {
        const CUresult pinned = mappings_pin(address, 0);
        return pinned ? pinned : RESULT_NOT_OURS;
    }
    if (!value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || kind == POINTS_TO_NOTHING)
        return CUDA_ERROR_INVALID_VALUE;
    return set_sync_memops(address, *(const unsigned char *)value);
}

CUresult memory_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    const CUresult has_context = driver.cuCtxGetDevice(&(CUdevice){0});
    const struct description it = describe(address);
    if (has_context != CUDA_SUCCESS || it.kind == POINTS_TO_NOTHING)
        return has_context ? has_context : CUDA_ERROR_NOT_FOUND;
    if (it.kind == POINTS_TO_DRIVERS_MAPPING)
        return RESULT_NOT_OURS;
    if (base)
        *base = it.base;
    if (size)
        *size = it.size;
    return CUDA_SUCCESS;
}

CUresult memory_get_access(unsigned long long *flags, const CUmemLocation *location,
                           CUdeviceptr address) {
    const struct description it = describe(address);
    if (it.kind == POINTS_TO_DRIVERS_MAPPING)
        return RESULT_NOT_OURS;
    if (!flags || !location || location->type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    const CUresult exists = driver.cuDeviceGet(&(CUdevice){0}, location->id);
    if (exists != CUDA_SUCCESS || it.kind != POINTS_TO_MAPPING)
        return exists ? exists : CUDA_ERROR_INVALID_VALUE;
    *flags = is_among(it.gpus, location->id) ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                             : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}

bool memory_before_dma(const char *call, CUdeviceptr address, size_t size) {
    if (!memory_active || !arena_contains(address))
        return true;
    CALL_SCOPE;
    const CUdeviceptr end = address + MIN(size, arena.base + arena.size - address);
    const struct allocation *last = NULL;
    for (CUdeviceptr at = address; at == address || at < end;
         at = (at | (arena.page_size - 1)) + 1) {
        const struct allocation *allocation = allocation_at(at);
        const CUresult result =
            allocation && allocation != last ? memory_pin(at, end - at) : CUDA_SUCCESS;
        last = allocation;
        if (result != CUDA_SUCCESS) {
            log_warn(
                "%s fails: its GPU memory could not be made private (%s), and a device's write "
                "would change what other processes read",
                call, driver_error_name(result));
            return false;
        }
    }
    return true;
}
