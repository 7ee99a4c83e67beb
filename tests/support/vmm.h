// Short forms of the virtual memory calls, on the first GPU. A function that returns a CUresult
// leaves the verdict to its caller; the others end the process if the driver refuses.
#pragma once

#include <cuda.h>

#define READ_ONLY CU_MEM_ACCESS_FLAGS_PROT_READ
#define READ_WRITE CU_MEM_ACCESS_FLAGS_PROT_READWRITE

typedef CUmemGenericAllocationHandle vmm_handle;

// Device memory that can be exported as a descriptor.
CUmemAllocationProp vmm_properties(void);
// The minimum granularity.
size_t vmm_page(void);

CUresult vmm_try_create(vmm_handle *handle, size_t size);
vmm_handle vmm_create(size_t size);
CUdeviceptr vmm_reserve(size_t size);

CUresult vmm_set_access(CUdeviceptr address, size_t size, CUmemAccess_flags access);
CUresult vmm_get_access(CUdeviceptr address, unsigned long long *access);

void vmm_map_at(CUdeviceptr address, size_t size, vmm_handle handle, CUmemAccess_flags access);
// Maps the handle in a reservation of its own.
CUdeviceptr vmm_map(size_t size, vmm_handle handle, CUmemAccess_flags access);
// Fills one new reservation with `count` writable mappings of `size` bytes each. Their handles are
// released, so the mappings alone hold the memory.
CUdeviceptr vmm_map_new(size_t count, size_t size);

CUresult vmm_try_export(int *descriptor, vmm_handle handle);
int vmm_export(vmm_handle handle);
CUresult vmm_try_import(vmm_handle *handle, int descriptor);
vmm_handle vmm_import(int descriptor);
