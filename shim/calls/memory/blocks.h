/* The small allocations of a load get blocks in slabs. */
#pragma once

#include "shim/calls/memory/memory.h"
#include "shim/space/slab.h"

/* An allocation that the program asks for, and that we mean to serve. */
struct request {
    size_t size;
    CUmemoryPool stream_pool;
    struct device *device;
    CUcontext context;
    struct series *series; /* if it is small */
    CUdeviceptr address;
    bool is_predicted;
    bool lacks_addresses;
};

/* Of allocate.c, for large allocations and blocks alike. */
void request_trace(const struct request *request, bool deferred);
void request_note_created(const struct request *request, const struct allocation *allocation);

/* Sizes of which a slab may have a freed block. */
extern struct size_set freed_sizes;

/* Whatever goes wrong, the driver gets its turn, and gives its own error. */
CUresult block_create(struct request *request);

/* Gives a small one a block that was freed, which the driver's allocator would use again too.
 * `stream` is NULL unless the request is stream-ordered. */
bool block_reuse(struct request *request, CUstream stream);

/* Needs the lock. */
CUresult block_free(struct allocation *slab, struct block block, CUstream stream);
