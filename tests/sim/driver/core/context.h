#pragma once

#include "tests/sim/driver/core/device.h"
#include "tests/sim/driver/core/object.h"

// Never freed, since other threads may still have it as their current one.
struct context {
    struct object object;
    CUdevice device;
    bool active;
    bool is_green; // another name for the primary context, and a reference to it
    uint64_t id;   // new after each reset
    unsigned flags;
    uint32_t peers; // the devices whose ordinary memory its kernels may touch, as bits
    size_t limits[CU_LIMIT_MAX];
    struct stream *legacy_stream, *thread_streams;
};

// The calling thread's, or NULL. In a call that is IN_CONTEXT it is there and active.
struct context *context_current(void);
CUresult context_check_current(void);

// The same, but a green context stays itself.
struct context *context_on_top(void);

// NULL means the current one.
CUresult context_find(CUcontext handle, struct context **context);

CUresult primary_retain(CUdevice ordinal);
CUresult primary_release(CUdevice device);
