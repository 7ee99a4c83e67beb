/* Questions about our addresses, answered as the driver would answer them without us. */
#pragma once

#include "shim/calls/calls.h"

/* The address is in the arena. Each may still give RESULT_NOT_OURS. */
CUresult memory_get_access(unsigned long long *flags, const CUmemLocation *location,
                           CUdeviceptr address);
CUresult memory_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr address);
CUresult memory_attribute(void *data, CUpointer_attribute attribute, CUdeviceptr address);
CUresult memory_attributes(unsigned count, CUpointer_attribute *attributes, void **data,
                           CUdeviceptr address);
CUresult memory_set_attribute(const void *value, CUpointer_attribute attribute,
                              CUdeviceptr address);

/* Another device is about to address it. Succeeds for memory that is not ours. */
CUresult memory_pin(CUdeviceptr address, size_t size);

/* For memory that a library registers with no call of the driver: memory_pin() for all allocations
 * in the range, or with size 0 for what the pointer reaches. A failure gets a line that names the
 * library's `call`. */
bool memory_before_dma(const char *call, CUdeviceptr address, size_t size);
