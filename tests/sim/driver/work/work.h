// One piece of work, in a stream's queue or in a graph's node.
#pragma once

#include "tests/sim/driver/memory/region.h"

// Widths are in bytes.
struct box {
    size_t width, height, depth;
};

// Where a copy or fill reads or writes.
struct side {
    CUdeviceptr address;
    size_t pitch, slice_pitch;
    CUdevice device; // whose rights count
    enum {
        SIDE_PAGEABLE,
        SIDE_PINNED,
        SIDE_DEVICE,
    } place;
};

struct work {
    CUgraphNodeType kind;
    void (*run)(const struct work *work); // may let go of the lock
    bool slow; // it runs the program's code or may wait without end, so a worker takes it
    struct context *context;
    uint64_t ticket; // its place among all work that the process has queued

    // Owned: a kernel's arguments, a copy's staged source or given shape, memory operations.
    void *data;
    size_t data_size;

    union {
        struct {
            struct signature *signature;
            CUfunction function;
            CUkernel kernel; // too, if it is a library's, whichever handle the launch gave
            unsigned grid[3], block[3], shared;
        } launch;
        struct {
            struct side from, to; // a fill has no `from`
            struct box box;
            unsigned value, element_size;
        } transfer;
        struct {
            CUhostFn function;
            CUstreamCallback callback;
            CUstream stream;
            void *argument;
        } host;
        struct {
            CUevent handle;
            struct stream *stream;
            struct host_event *shared;
            uint64_t ticket, shared_count;
        } event;
        struct range memory;
        struct {
            struct graph *child;
            bool is_skipped; // the body of a conditional node
        };
    };
    struct work *next;
};

// The functions that make work, for streams and graphs alike. They check what can be checked early.
CUresult copy_work(const CUDA_MEMCPY3D *shape, const struct context *context, struct work *work);
CUresult fill_work(const CUDA_MEMSET_NODE_PARAMS *fill, const struct context *context,
                   struct work *work);
CUresult launch_work(const CUDA_KERNEL_NODE_PARAMS_v2 *launch, struct context *context,
                     struct work *work);
CUresult operations_work(const CUstreamBatchMemOpParams *operations, unsigned count,
                         struct context *context, struct work *work);
CUresult host_work(CUhostFn function, void *argument, struct work *work);
CUresult event_work(CUgraphNodeType kind, CUevent event, struct work *work);

// Ties an event's record or wait to the event's state now, just before the work is queued.
void event_work_bind(struct work *work, struct stream *stream);

CUDA_MEMCPY3D copy_shape(const struct work *work);

// Where each argument lies in the work's data. The caller frees the array.
void **launch_arguments(const struct work *work);
