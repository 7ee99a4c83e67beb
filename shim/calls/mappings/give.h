/* Answers a question about a pointer, into memory of the program that may not be aligned. */
#ifndef WEIGHTPOOL_CALLS_MAPPINGS_GIVE_H
#define WEIGHTPOOL_CALLS_MAPPINGS_GIVE_H

#include <string.h>

#include "shim/gpu/vmm.h"

static inline CUresult give(void *data, const void *value, size_t size) {
    memcpy(data, value, size);
    return CUDA_SUCCESS;
}

/* Into `data`. */
#define GIVE(type, value) give(data, &(type){value}, sizeof(type))

/* Here and below, `gpus` has a bit for each GPU whose kernels may use the memory. */
static inline bool is_among(uint64_t gpus, CUdevice gpu) {
    return gpu >= 0 && gpu < MAX_DEVICES && (gpus >> gpu & 1);
}

/* CUDA_ERROR_INVALID_VALUE if the current context's GPU is not one of them. */
static inline CUresult check_open_here(uint64_t gpus) {
    CUdevice here = 0;
    const CUresult result = driver.cuCtxGetDevice(&here);
    return result || is_among(gpus, here) ? result : CUDA_ERROR_INVALID_VALUE;
}

static inline CUresult give_device_pointer(void *data, CUdeviceptr address, uint64_t gpus) {
    const CUresult result = check_open_here(gpus);
    return result ? result : GIVE(CUdeviceptr, address);
}

/* Never read-only: the program may write to shared pages as to any others. */
static inline CUresult give_access_flags(void *data, uint64_t gpus) {
    return GIVE(unsigned, check_open_here(gpus) ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE
                                                : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
}

/* cuPointerGetAttributes needs no context, and gives NULL for an address that cannot be used.
 * `answered` is the result of the singular form. */
static inline CUresult give_in_plural(void *data, CUpointer_attribute attribute,
                                      CUdeviceptr address, CUresult answered) {
    if (!answered || (attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER &&
                      attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER))
        return answered;
    return GIVE(CUdeviceptr, answered == CUDA_ERROR_INVALID_VALUE ? 0 : address);
}

#endif
