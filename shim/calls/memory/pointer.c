/* Answers questions about our addresses as the driver would about cuMemAlloc's. Its own answers
 * would describe single mappings or the whole reservation, and a deferred page not at all. */
#include "shim/calls/mappings/give.h"
#include "shim/calls/mappings/mappings.h"
#include "shim/calls/memory/memory.h"
#include "shim/calls/objects/objects.h"
#include "shim/calls/slow_path.h"
#include "shim/space/pinning.h"
#include "shim/sync/drain.h"
#include "shim/sync/lock.h"

/* Far above any of the driver's, which counts up. */
#define BUFFER_ID_BASE (UINT64_C(1) << 62)

struct identity {
    CUdeviceptr base;
    size_t size;
    uint64_t serial;
    const struct device *device;
    CUcontext context;
    CUmemoryPool stream_pool;
    bool sync_memops, opened;
};

bool memory_owns(CUdeviceptr address) {
    return arena_contains(address);
}

/* Without the lock, since Triton asks about every tensor of every launch. A record is recycled
 * under a new serial, and owns its addresses only once it is whole. */
static bool identify(CUdeviceptr address, struct identity *identity) {
    const struct allocation *found = allocation_at(address);
    const uint64_t serial = found ? found->serial : 0;
    if (!serial || allocation_at(address) != found || found->life != ALLOCATION_LIVE)
        return false;
    const struct block block = block_at(found, address);
    *identity = (struct identity){.base = block.base,
                                  .size = block.size,
                                  .serial = serial * MOST_BLOCKS + block.index,
                                  .device = found->device,
                                  .context = found->context,
                                  .stream_pool = found->stream_pool,
                                  .sync_memops = found->sync_memops,
                                  .opened = found->opened};
    return found->serial == serial && block.size;
}

CUresult memory_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    struct identity identity;
    if (!arena_contains(address))
        return RESULT_NOT_OURS;
    const CUresult has_context = driver.cuCtxGetDevice(&(CUdevice){0});
    if (has_context != CUDA_SUCCESS)
        return has_context;
    if (mappings_contain(address))
        return mappings_address_range(base, size, address);
    if (!identify(address, &identity))
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = identity.base;
    if (size)
        *size = identity.size;
    return CUDA_SUCCESS;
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

static CUresult ask_for_tokens(void *data, CUdeviceptr address) {
    CUresult result = set_sync_memops(address, true);
    return result ? result
                  : driver.cuPointerGetAttribute(data, CU_POINTER_ATTRIBUTE_P2P_TOKENS, address);
}

static uint64_t gpus_with_access(const struct identity *it) {
    return UINT64_C(1) << it->device->ordinal | it->device->vmm.peers;
}

static CUresult answer(void *data, CUpointer_attribute attribute, CUdeviceptr address,
                       const struct identity *it) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return GIVE(CUcontext, it->stream_pool ? NULL : it->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return GIVE(unsigned, CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        /* With one GPU the driver is not asked, so this also succeeds without a context. */
        return devices->next ? give_device_pointer(data, address, gpus_with_access(it))
                             : GIVE(CUdeviceptr, address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return GIVE(unsigned, it->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return GIVE(uint64_t, BUFFER_ID_BASE + it->serial);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return GIVE(unsigned, 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return GIVE(int, it->device->ordinal);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return GIVE(unsigned, !it->stream_pool && !it->opened);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return GIVE(CUdeviceptr, it->base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return GIVE(size_t, it->size);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return GIVE(size_t, roundup(it->size, arena.page_size));
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return GIVE(unsigned, 1);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return GIVE(uint64_t, 0);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return GIVE(unsigned, it->device->vmm.properties.allocFlags.gpuDirectRDMACapable);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        return give_access_flags(data, gpus_with_access(it));
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return GIVE(CUmemoryPool, it->stream_pool);
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        return ask_for_tokens(data, address);
    default: {
        CUresult result = memory_before_embedding(address);
        return result ? result : driver.cuPointerGetAttribute(data, attribute, address);
    }
    }
}

CUresult memory_attribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    struct identity identity;
    if (!arena_contains(address))
        return RESULT_NOT_OURS;
    if (mappings_contain(address))
        return mappings_attribute(data, attribute, address);
    return data && identify(address, &identity) ? answer(data, attribute, address, &identity)
                                                : CUDA_ERROR_INVALID_VALUE;
}

/* The plural form gives defaults where the singular one fails. */
CUresult memory_attributes(unsigned count, CUpointer_attribute *attributes, void **data,
                           CUdeviceptr address) {
    struct identity identity;
    if (!arena_contains(address) || !attributes || !data || !count)
        return RESULT_NOT_OURS;
    if (mappings_contain(address))
        return mappings_attributes(count, attributes, data, address);
    if (!identify(address, &identity))
        return driver.cuPointerGetAttributes(count, attributes, data, 0);
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++)
        if (!data[i])
            result = CUDA_ERROR_INVALID_VALUE;
        else
            result = give_in_plural(data[i], attributes[i], address,
                                    answer(data[i], attributes[i], address, &identity));
    return result;
}

CUresult memory_set_attribute(const void *value, CUpointer_attribute attribute,
                              CUdeviceptr address) {
    struct identity identity;
    if (!arena_contains(address))
        return RESULT_NOT_OURS;
    /* The driver refuses it for a mapping, but DMA may follow all the same. */
    if (mappings_contain(address)) {
        const CUresult pinned = mappings_pin(address, 0);
        return pinned ? pinned : RESULT_NOT_OURS;
    }
    if (!value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || !identify(address, &identity))
        return CUDA_ERROR_INVALID_VALUE;
    return set_sync_memops(address, *(const unsigned char *)value);
}

static CUresult pin(void *argument, struct terms terms) {
    struct allocation *allocation = allocation_at(*(CUdeviceptr *)argument);
    DEVICE_SCOPE(allocation ? allocation->device : devices); /* the thread may have no context */
    return allocation && allocation->life == ALLOCATION_LIVE ? pinning_prepare(allocation, terms)
                                                             : CUDA_ERROR_INVALID_VALUE;
}

CUresult memory_pin(CUdeviceptr address, size_t size) {
    if (mappings_contain(address))
        return mappings_pin(address, size);
    return arena_contains(address) ? slow_path(NULL, pin, &address) : CUDA_SUCCESS;
}
