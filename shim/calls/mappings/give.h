/* Answers a question about a pointer, into memory of the program that may not be aligned. */
#ifndef WEIGHTPOOL_CALLS_MAPPINGS_GIVE_H
#define WEIGHTPOOL_CALLS_MAPPINGS_GIVE_H

#include <cuda.h>
#include <string.h>

static inline CUresult give(void *data, const void *value, size_t size) {
    memcpy(data, value, size);
    return CUDA_SUCCESS;
}

/* Into `data`. */
#define GIVE(type, value) give(data, &(type){value}, sizeof(type))

#endif
