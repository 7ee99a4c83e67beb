/* The kernels that nvcc's generated code registers before main, by the address of their stubs. */
#pragma once

#include <stddef.h>

#include "tests/sim/runtime/common/function.h"

CUresult registry_find(const void *stub, struct function **function);

/* The driver's handle for a registered kernel, in the current context. */
CUresult registry_resolve(const void *stub, CUfunction *handle);

/* What nvcc's code calls. None of these touches the driver. */
void **__cudaRegisterFatBinary(void *wrapper);
void __cudaRegisterFatBinaryEnd(void **binary);
void __cudaUnregisterFatBinary(void **binary);
void __cudaRegisterFunction(void **binary, const char *stub, char *device_function,
                            const char *name, int thread_limit, void *thread_id, void *block_id,
                            void *block_size, void *grid_size, int *warp_size);
void __cudaRegisterVar(void **binary, char *host_variable, char *device_address, const char *name,
                       int external, size_t size, int constant, int global);
