/* Chooses the program's reservations and handles that may come to hold weights, and serves the
 * calls that hold and ask about those handles. */
#include <string.h>

#include "shim/calls/mappings/mappings.h"
#include "shim/calls/mappings/stand_in.h"
#include "shim/calls/memory/memory.h"
#include "shim/member/first_use.h"
#include "shim/space/usage.h"

THREAD_LOCAL bool mappings_handle_came_first;

/* Whether that code is known to allocate tensors, although it creates first. */
static bool creates_tensors_first(const void *caller) {
    return caller_is_in(caller, "torch_memory_saver");
}

/* Whether a call for that many bytes, made by that code, is of interest at all. */
static bool is_of_interest(size_t size, const void *caller) {
    return process.sharing && size_gets_pages(size) && !capture_forbids_allocation() &&
           !caller_communicates(caller);
}

/* Whether extents can do all that a handle with these properties does. */
static bool extents_can_serve(const CUmemAllocationProp *properties) {
    static const CUmemAllocationProp plain;
    return properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           !properties->win32HandleMetaData && !properties->allocFlags.compressionType &&
           !properties->allocFlags.usage &&
           memcmp(properties->allocFlags.reserved, plain.allocFlags.reserved,
                  sizeof plain.allocFlags.reserved) == 0;
}

static struct device *current_device(void) {
    LOCK_SCOPE;
    return device_current(&(CUcontext){NULL});
}

CUresult mappings_reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                          unsigned long long flags, const void *caller) {
    CALL_SCOPE;
    if (!address || hint || flags || !powerof2(alignment) ||
        (mappings_handle_came_first && !creates_tensors_first(caller)) ||
        !is_of_interest(size, caller))
        return RESULT_NOT_OURS;
    struct device *device = current_device();
    if (!device || !first_use_probe_device(device) || device->vmm.granularity != arena.page_size ||
        size % arena.page_size || alignment > arena.page_size)
        return RESULT_NOT_OURS;
    LOCK_SCOPE;
    const struct allocation *reservation = reservation_create(device, size);
    if (!reservation)
        return RESULT_NOT_OURS;
    *address = reservation->base;
    return CUDA_SUCCESS;
}

struct handle_request {
    size_t size;
    const CUmemAllocationProp *properties;
    struct device *device;
    vmm_handle *handle;
};

/* For a handle that the driver is not asked to make: whether it would. PyTorch finds out by trying
 * which kind of handle can be exported here. */
static CUresult check_properties(const struct device *device,
                                 const CUmemAllocationProp *properties) {
    const CUmemAllocationProp *ours = &device->vmm.properties;
    if (!(properties->requestedHandleTypes & ~ours->requestedHandleTypes) &&
        properties->allocFlags.gpuDirectRDMACapable <= ours->allocFlags.gpuDirectRDMACapable)
        return CUDA_SUCCESS;
    vmm_handle probe = 0;
    const CUresult result = driver.cuMemCreate(&probe, device->vmm.granularity, properties, 0);
    if (result == CUDA_SUCCESS)
        driver.cuMemRelease(probe);
    return result;
}

/* It is deferred for the reasons that an allocation is: see calls/memory/allocate.c. */
static CUresult create(void *argument, struct terms terms) {
    struct handle_request *request = argument;
    struct device *device = request->device;
    const struct predict_reply pool = size_predict(device, request->size);
    const bool predicted = pool.allocations;
    const bool deferred = predicted || request->size > usage_headroom(device, COUNT_UNWRITTEN);
    if (deferred && !predicted && !process.loading)
        return terms.last ? usage_refuse(device, request->size) : CUDA_ERROR_OUT_OF_MEMORY;
    /* This finds a context that has faulted. */
    CUresult result = deferred ? driver.cuMemGetInfo(&(size_t){0}, &(size_t){0}) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS && deferred)
        result = check_properties(device, request->properties);
    struct stand_in *stand_in = NULL;
    if (result == CUDA_SUCCESS)
        result =
            stand_in_create(device, request->size, request->properties, deferred, &stand_in, terms);
    if (result != CUDA_SUCCESS)
        return result;
    part_expect(device, &stand_in->part, pool);
    *request->handle = stand_in->name;
    TRACE("alloc", "\"gpu\":%d,\"address\":%llu,\"size\":%zu,\"kind\":\"vmm\",\"backing\":\"%s\"",
          device->ordinal, stand_in->name, request->size, deferred ? "deferred" : "private");
    return CUDA_SUCCESS;
}

/* The driver gives the error for a request that is wrong in itself. */
static bool find_device(struct handle_request *request, const void *caller) {
    memory_lock();
    struct device *device = request->device = device_current(&(CUcontext){NULL});
    const bool has_addresses = reservation_any_fits(request->size);
    memory_unlock();
    return device && device->ordinal == request->properties->location.id &&
           request->size <= device->total_bytes &&
           (has_addresses || (creates_tensors_first(caller) && first_use_probe_device(device))) &&
           request->size % arena.page_size == 0;
}

CUresult mappings_create(vmm_handle *handle, size_t size, const CUmemAllocationProp *properties,
                         unsigned long long flags, const void *caller) {
    CALL_SCOPE;
    struct handle_request request = {size, properties, NULL, handle};
    if (!handle || flags || !extents_can_serve(properties) || !is_of_interest(size, caller) ||
        !find_device(&request, caller))
        return RESULT_NOT_OURS;
    const CUresult result = memory_prepare_device(request.device, size);
    if (result != CUDA_SUCCESS)
        return result;
    first_use_stand_by(request.device, size, true);
    return slow_path(NULL, create, &request);
}

void mappings_created(void) {
    mappings_handle_came_first = true;
}

CUresult mappings_release(vmm_handle handle) {
    mappings_handle_came_first = false;
    if (!stand_in_is_name(handle))
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    DRIVER_LOCK_SCOPE;
    struct stand_in *stand_in = stand_in_held(handle);
    if (!stand_in)
        return CUDA_ERROR_INVALID_VALUE;
    TRACE("free", "\"address\":%llu", handle);
    stand_in_release(stand_in);
    return CUDA_SUCCESS;
}

void mappings_retained(vmm_handle *handle) {
    CALL_SCOPE;
    DRIVER_LOCK_SCOPE;
    struct stand_in *stand_in = stand_in_find(*handle);
    if (!stand_in) {
        driver_memory_retained(*handle);
        return;
    }
    driver.cuMemRelease(*handle);
    stand_in->references++;
    *handle = stand_in->name;
}

CUresult mappings_retain(vmm_handle *handle, CUdeviceptr address) {
    CALL_SCOPE;
    LOCK_SCOPE;
    /* Our own allocations must pass for cuMemAlloc's, which this call refuses. */
    const struct allocation *reservation = allocation_at(address);
    if (!reservation || !reservation->reserved)
        return CUDA_ERROR_INVALID_VALUE;
    struct stand_in *stand_in = reservation->mapped[page_index(reservation, address)];
    if (!stand_in)
        return RESULT_NOT_OURS;
    if (!handle || stand_in->state == STAND_IN_LEFT)
        return CUDA_ERROR_INVALID_VALUE;
    stand_in->references++;
    *handle = stand_in->name;
    return CUDA_SUCCESS;
}

CUresult mappings_properties(CUmemAllocationProp *properties, vmm_handle handle) {
    if (!stand_in_is_name(handle))
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    LOCK_SCOPE;
    const struct stand_in *stand_in = stand_in_held(handle);
    if (!stand_in || !properties)
        return CUDA_ERROR_INVALID_VALUE;
    *properties = stand_in->properties;
    return CUDA_SUCCESS;
}

struct exchange {
    vmm_handle *handle;
    const CUmemAllocationHandleType *exported_as; /* or NULL */
};

/* The handle that we have may allow more than the program's would, so one like that is asked. */
static CUresult refusal_of_export(const struct stand_in *stand_in, CUmemAllocationHandleType type) {
    vmm_handle probe = 0;
    if (driver.cuMemCreate(&probe, arena.page_size, &stand_in->properties, 0))
        return CUDA_ERROR_INVALID_VALUE;
    const CUresult result =
        driver.cuMemExportToShareableHandle(&(CUmemFabricHandle){{0}}, probe, type, 0);
    driver.cuMemRelease(probe);
    return result == CUDA_SUCCESS ? CUDA_ERROR_INVALID_VALUE : result;
}

static CUresult to_driver_handle(void *argument, struct terms terms) {
    struct exchange *exchange = argument;
    struct stand_in *stand_in = stand_in_held(*exchange->handle);
    if (!stand_in)
        return CUDA_ERROR_INVALID_VALUE;
    const CUmemAllocationHandleType *type = exchange->exported_as;
    if (type && !(*type & stand_in->properties.requestedHandleTypes))
        return refusal_of_export(stand_in, *type);
    const CUresult result = stand_in_make_real(stand_in, terms);
    if (result == CUDA_SUCCESS)
        *exchange->handle = stand_in->real;
    return result;
}

CUresult mappings_to_driver_handle(vmm_handle *handle,
                                   const CUmemAllocationHandleType *exported_as) {
    struct exchange exchange = {handle, exported_as};
    return stand_in_is_name(*handle) ? slow_path(NULL, to_driver_handle, &exchange) : CUDA_SUCCESS;
}
