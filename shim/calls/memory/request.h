/* An allocation that the program asks for, and that we mean to serve. */
#pragma once

#include "shim/rules/filling.h"
#include "shim/sync/device.h"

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

/* What the pool has of that size. `allocations` is 0 unless that is more than this process has.
 * Needs the lock. */
struct predict_reply size_predict(const struct device *device, size_t size);

/* Gives a small one a block, or else RESULT_NOT_OURS. */
CUresult small_allocate(struct request *request);

/* The same with a block that was freed, which the driver's allocator would use again too. `stream`
 * is NULL unless the request is stream-ordered. */
CUresult small_reuse(struct request *request, CUstream stream);
/* Whether there may be such a block. Needs no lock. */
bool small_may_reuse(size_t size);
void small_note_freed(size_t size);
/* ANY_STREAM if the driver does not tell. */
uint64_t small_stream_id(CUstream stream);
