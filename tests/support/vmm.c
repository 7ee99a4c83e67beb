#include "tests/support/vmm.h"

#include "tests/support/gpu.h"
#include "tests/support/require.h"

#include <stdint.h>

// Looked up once, so that a helper makes no driver call but the one it is named for.
static CUmemLocation device_location(void) {
    static _Thread_local CUmemLocation location;
    if (location.type == CU_MEM_LOCATION_TYPE_INVALID)
        location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu_device()};
    return location;
}

CUmemAllocationProp vmm_properties(void) {
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = device_location(),
    };
}

size_t vmm_page(void) {
    CUmemAllocationProp properties = vmm_properties();
    size_t page;
    REQUIRE_CUDA(
        cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    return page;
}

CUresult vmm_try_create(vmm_handle *handle, size_t size) {
    CUmemAllocationProp properties = vmm_properties();
    return cuMemCreate(handle, size, &properties, 0);
}

vmm_handle vmm_create(size_t size) {
    vmm_handle handle;
    REQUIRE_CUDA(vmm_try_create(&handle, size));
    return handle;
}

CUdeviceptr vmm_reserve(size_t size) {
    CUdeviceptr address;
    REQUIRE_CUDA(cuMemAddressReserve(&address, size, vmm_page(), 0, 0));
    return address;
}

CUresult vmm_set_access(CUdeviceptr address, size_t size, CUmemAccess_flags access) {
    CUmemAccessDesc description = {.location = device_location(), .flags = access};
    return cuMemSetAccess(address, size, &description, 1);
}

CUresult vmm_get_access(CUdeviceptr address, unsigned long long *access) {
    CUmemLocation location = device_location();
    return cuMemGetAccess(access, &location, address);
}

void vmm_map_at(CUdeviceptr address, size_t size, vmm_handle handle, CUmemAccess_flags access) {
    REQUIRE_CUDA(cuMemMap(address, size, 0, handle, 0));
    REQUIRE_CUDA(vmm_set_access(address, size, access));
}

CUdeviceptr vmm_map(size_t size, vmm_handle handle, CUmemAccess_flags access) {
    CUdeviceptr address = vmm_reserve(size);
    vmm_map_at(address, size, handle, access);
    return address;
}

CUdeviceptr vmm_map_new(size_t count, size_t size) {
    CUdeviceptr address = vmm_reserve(count * size);
    for (size_t i = 0; i < count; i++) {
        vmm_handle handle = vmm_create(size);
        vmm_map_at(address + i * size, size, handle, READ_WRITE);
        REQUIRE_CUDA(cuMemRelease(handle));
    }
    return address;
}

CUresult vmm_try_export(int *descriptor, vmm_handle handle) {
    return cuMemExportToShareableHandle(descriptor, handle,
                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
}

int vmm_export(vmm_handle handle) {
    int descriptor;
    REQUIRE_CUDA(vmm_try_export(&descriptor, handle));
    return descriptor;
}

CUresult vmm_try_import(vmm_handle *handle, int descriptor) {
    return cuMemImportFromShareableHandle(handle, (void *)(intptr_t)descriptor,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

vmm_handle vmm_import(int descriptor) {
    vmm_handle handle;
    REQUIRE_CUDA(vmm_try_import(&handle, descriptor));
    return handle;
}
