/* What preload/entries/mappings.def calls: the program's own virtual memory management.
 *
 * A reservation that may come to hold weights gets addresses in the arena, and the handles that may
 * be mapped there are stand-ins (stand_in.h). The driver has all others. Each function that returns
 * a result may give RESULT_NOT_OURS. The hook's IF_OURS has checked that an address to retain,
 * free, unmap or give access to is in the arena. */
#pragma once

#include "shim/calls/calls.h"

/* Handles. `caller` is an address in the calling code. */

/* Whether this thread has created a handle, and has not mapped or released one since. Allocators of
 * tensors reserve first. NCCL, and llama.cpp for its scratch pool, create first. */
extern THREAD_LOCAL bool mappings_handle_came_first;

CUresult mappings_create(vmm_handle *handle, size_t size, const CUmemAllocationProp *properties,
                         unsigned long long flags, const void *caller);
CUresult mappings_release(vmm_handle handle);
CUresult mappings_retain(vmm_handle *handle, CUdeviceptr address);
CUresult mappings_properties(CUmemAllocationProp *properties, vmm_handle handle);

/* After a handle was created, by us or by the driver. */
void mappings_created(void);

/* After the driver has retained a handle. Puts the stand-in that it belongs to in its place. */
void mappings_retained(vmm_handle *handle);

/* Before a call that needs the driver's handle. Puts that in the place of a stand-in, and never
 * gives RESULT_NOT_OURS. `exported_as` is NULL unless the call is an export. */
CUresult mappings_to_driver_handle(vmm_handle *handle,
                                   const CUmemAllocationHandleType *exported_as);

/* Addresses */

CUresult mappings_reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                          unsigned long long flags, const void *caller);
CUresult mappings_free_addresses(CUdeviceptr address, size_t size);
CUresult mappings_map(CUdeviceptr address, size_t size, size_t offset, vmm_handle handle,
                      unsigned long long flags);
CUresult mappings_unmap(CUdeviceptr address, size_t size);
CUresult mappings_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                             size_t count);

/* After the driver has mapped or unmapped a range. */
void mappings_mapped(CUdeviceptr address, size_t size, vmm_handle handle);
void mappings_unmapped(CUdeviceptr address, size_t size);

/* Another device is about to address this range, or with a size of 0 all that the address reaches.
 * Leaves its mappings to the driver for good. */
CUresult mappings_pin(CUdeviceptr address, size_t size);
