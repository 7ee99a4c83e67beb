#include "shim/gpu/driver.h"

#include <fcntl.h>
#include <unistd.h>

#include "shim/base/descriptor.h"

#define QUOTE(symbol) #symbol

struct driver driver;

const char *driver_find(struct driver *calls, void *library,
                        void *(*lookup)(void *library, const char *symbol)) {
    const char *missing = NULL;
#define BIND(name) calls->name = lookup(library, QUOTE(name));
#define REQUIRE(name) missing = missing || calls->name ? missing : QUOTE(name);
    DRIVER_REQUIRED_CALLS(BIND)
    DRIVER_OPTIONAL_CALLS(BIND)
    DRIVER_REQUIRED_CALLS(REQUIRE)
    return missing;
}

const char *driver_bind(void *library, void *(*lookup)(void *library, const char *symbol)) {
    return driver_find(&driver, library, lookup);
}

const char *driver_error_name(CUresult result) {
    const char *name = NULL;
    if (driver.cuGetErrorName)
        driver.cuGetErrorName(result, &name);
    return name ? name : "an unknown CUDA error";
}

bool driver_fail(struct failure *failure, const char *action, CUresult result) {
    return fail(failure, "cannot %s: %s", action, driver_error_name(result));
}

CUresult driver_finish_stream(CUstream stream, CUresult result) {
    const CUresult waited = driver.cuStreamSynchronize(stream);
    /* Callers unmap next, so the work must have run even after a passing failure of the wait. */
    if (waited != CUDA_SUCCESS)
        driver.cuStreamSynchronize(stream);
    return result != CUDA_SUCCESS ? result : waited;
}

static bool has(CUdevice device, CUdevice_attribute attribute) {
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

bool vmm_init(struct vmm *vmm, CUdevice device, struct failure *failure) {
    if (!has(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return fail(failure, "GPU %d does not support virtual memory management (VMM)", device);
    if (!has(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return fail(failure, "GPU %d cannot export memory as a file descriptor", device);
    *vmm = (struct vmm){
        .device = device,
        .properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                       .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}}};
    /* cuMemAlloc's memory is fit for RDMA if the device is. Otherwise the flag is an error. */
    vmm->properties.allocFlags.gpuDirectRDMACapable =
        has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    /* Likewise for the decompression engine. */
    if (has(device, CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK))
        vmm->properties.allocFlags.usage = CU_MEM_CREATE_USAGE_HW_DECOMPRESS;
    CUresult result = driver.cuMemGetAllocationGranularity(&vmm->granularity, &vmm->properties,
                                                           CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return result == CUDA_SUCCESS ||
           fail(failure, "GPU %d has no VMM granularity: %s", device, driver_error_name(result));
}

static bool try_sharing(const struct vmm *vmm, CUdeviceptr address, struct failure *failure) {
    vmm_handle created = 0, imported = 0;
    int descriptor = -1;
    const char *step = "create VMM memory";
    CUresult result = vmm_create(vmm, vmm->granularity, &created);
    if (result == CUDA_SUCCESS) {
        descriptor_hold_forks();
        step = "export memory as a file descriptor";
        result = vmm_export(created, &descriptor);
        if (result == CUDA_SUCCESS) {
            step = "import memory from a file descriptor";
            result = vmm_import(descriptor, &imported);
            close(descriptor);
        }
        descriptor_allow_forks();
        driver.cuMemRelease(created);
    }
    if (result == CUDA_SUCCESS) {
        step = "map VMM memory read-only";
        result = vmm_map(vmm, address, vmm->granularity, imported, false);
        if (result == CUDA_SUCCESS)
            vmm_unmap(address, vmm->granularity);
        driver.cuMemRelease(imported);
    }
    return result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY ||
           fail(failure, "GPU %d cannot %s: %s", vmm->device, step, driver_error_name(result));
}

bool vmm_probe(struct vmm *vmm, CUdeviceptr address, struct failure *failure) {
    if (try_sharing(vmm, address, failure))
        return true;
    /* Nothing promises that memory for the decompression engine can be exported. */
    const bool had_usage = vmm->properties.allocFlags.usage;
    vmm->properties.allocFlags.usage = 0;
    return had_usage && try_sharing(vmm, address, failure);
}

CUresult vmm_create(const struct vmm *vmm, size_t size, vmm_handle *handle) {
    return driver.cuMemCreate(handle, size, &vmm->properties, 0);
}

static CUresult create_on_node(const struct vmm *vmm, size_t size, CUmemAllocationHandleType type,
                               vmm_handle *handle) {
    if (!has(vmm->device, CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return CUDA_ERROR_NOT_SUPPORTED;
    int node = 0;
    driver.cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, vmm->device);
    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = type,
        .location = {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = MAX(node, 0)}};
    return driver.cuMemCreate(handle, size, &properties, 0);
}

CUresult vmm_create_on_host(const struct vmm *vmm, size_t size, vmm_handle *handle) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {.type = CU_MEM_LOCATION_TYPE_HOST}};
    if (has(vmm->device, CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return driver.cuMemCreate(handle, size, &properties, 0);
    /* Only where the other is not offered: naming a node has crashed drivers on uneven hosts. */
    return create_on_node(vmm, size, CU_MEM_HANDLE_TYPE_NONE, handle);
}

/* An export needs a node's name. That is safe from driver 595 on, and on a host with one node. */
CUresult vmm_create_exportable_on_host(const struct vmm *vmm, size_t size, vmm_handle *handle) {
    char nodes[16];
    int version = 0;
    driver.cuDriverGetVersion(&version);
    if (version < 13020 &&
        descriptor_read_file("/sys/devices/system/node/online", nodes, sizeof nodes) &&
        strpbrk(nodes, ",-"))
        return CUDA_ERROR_NOT_SUPPORTED;
    return create_on_node(vmm, size, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, handle);
}

CUresult vmm_export(vmm_handle handle, int *descriptor) {
    CUresult result = driver.cuMemExportToShareableHandle(
        descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (result != CUDA_SUCCESS)
        return result;
    *descriptor = descriptor_raise(*descriptor);
    if (*descriptor < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    (void)fcntl(*descriptor, F_SETFD, FD_CLOEXEC); /* cannot fail on an open descriptor */
    return CUDA_SUCCESS;
}

CUresult vmm_import(int descriptor, vmm_handle *handle) {
    return driver.cuMemImportFromShareableHandle(handle, (void *)(intptr_t)descriptor,
                                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

CUresult vmm_map(const struct vmm *vmm, CUdeviceptr address, size_t size, vmm_handle handle,
                 bool writable) {
    CUresult result = driver.cuMemMap(address, size, 0, handle, 0);
    if (result != CUDA_SUCCESS)
        return result;
    result = vmm_protect(vmm, address, size, writable);
    if (result != CUDA_SUCCESS)
        vmm_unmap(address, size);
    return result;
}

CUresult vmm_unmap(CUdeviceptr address, size_t size) {
    /* Most callers are undoing something and have no other way out, so it gets a second try. */
    CUresult result = driver.cuMemUnmap(address, size);
    return result == CUDA_SUCCESS ? result : driver.cuMemUnmap(address, size);
}

CUresult vmm_grant(CUdevice device, CUdeviceptr address, size_t size, CUmemAccess_flags flags) {
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}, flags};
    return driver.cuMemSetAccess(address, size, &access, 1);
}

CUresult vmm_protect(const struct vmm *vmm, CUdeviceptr address, size_t size, bool writable) {
    const CUmemAccess_flags flags =
        writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
    CUresult result = vmm_grant(vmm->device, address, size, flags);
    for (CUdevice peer = 0; peer < MAX_DEVICES && result == CUDA_SUCCESS; peer++)
        if (vmm->peers >> peer & 1)
            result = vmm_grant(peer, address, size, flags);
    return result;
}
