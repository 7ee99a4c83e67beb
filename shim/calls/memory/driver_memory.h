/* Accounts for memory that the driver allocated itself: to say why it is not shared, and to hold it
 * to the memory limit. Without a limit, small allocations are not noted at all. */
#pragma once

#include "shim/sync/device.h"

/* All of these need the memory lock. */

void driver_memory_forget_context(CUcontext context);

/* For a handle of the driver that we hold on behalf of the program. */
void driver_memory_add_handle(struct device *device, uint64_t handle, size_t size);
void driver_memory_drop_handle(uint64_t handle);

/* The program's own VMM memory lasts while it is mapped, even after its handle is released. */
void driver_memory_retained(uint64_t handle);
void driver_memory_mapped(CUdeviceptr address, size_t size, uint64_t handle);
void driver_memory_unmapped(CUdeviceptr address, size_t size);
