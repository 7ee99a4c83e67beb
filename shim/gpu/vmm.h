/* A GPU's physical memory handles, and their mappings. */
#pragma once

#include "shim/base/log.h"
#include "shim/gpu/driver.h"

#define MAX_DEVICES 64

typedef CUmemGenericAllocationHandle vmm_handle;

struct vmm {
    CUdevice device;
    CUmemAllocationProp properties;
    size_t granularity;
    _Atomic uint64_t peers; /* a bit for each other device that new mappings are opened to */
};

/* Asks the driver what the device supports. Attributes can lie, so follow it with vmm_probe(). */
bool vmm_init(struct vmm *vmm, CUdevice device, struct failure *failure);

/* Really creates, exports, imports and maps a granule read-only at `address`, which is reserved and
 * unmapped. A full card passes, since that says nothing about support. */
bool vmm_probe(struct vmm *vmm, CUdeviceptr address, struct failure *failure);

CUresult vmm_create(const struct vmm *vmm, size_t size, vmm_handle *handle);

/* Pinned host memory, which is mapped like any other and cannot be exported. */
CUresult vmm_create_on_host(const struct vmm *vmm, size_t size, vmm_handle *handle);

/* The same, fit for export. Fewer drivers and hosts have that. */
CUresult vmm_create_exportable_on_host(const struct vmm *vmm, size_t size, vmm_handle *handle);

/* The descriptor is close-on-exec, and the caller's to close. */
CUresult vmm_export(vmm_handle handle, int *descriptor);

/* Leaves the descriptor open. */
CUresult vmm_import(int descriptor, vmm_handle *handle);

/* Maps a whole handle and sets its access. On failure nothing is mapped. */
CUresult vmm_map(const struct vmm *vmm, CUdeviceptr address, size_t size, vmm_handle handle,
                 bool writable);

/* Unmaps whole, adjacent mappings. */
CUresult vmm_unmap(CUdeviceptr address, size_t size);

/* Sets one device's access to whole, adjacent mappings. */
CUresult vmm_grant(CUdevice device, CUdeviceptr address, size_t size, CUmemAccess_flags flags);

/* The same for the device and its peers. */
CUresult vmm_protect(const struct vmm *vmm, CUdeviceptr address, size_t size, bool writable);
