/* What the hooks call. Everything here is thread-safe, and leaves errno alone.
 *
 * A stream is never NULL here: the hook has put the legacy or the per-thread stream in its place.
 */
#ifndef WEIGHTPOOL_CALLS_CALLS_H
#define WEIGHTPOOL_CALLS_CALLS_H

#include "shim/base/log.h"
#include "shim/gpu/driver.h"
#include "shim/rules/reason.h"
#include "shim/space/pressure.h"
#include "shim/sync/gate.h"

/* Not the driver's codes, and never returned to the program. */
#define MEMORY_DONE ((CUresult)0x7f01)     /* the call has succeeded without the driver */
#define MEMORY_NOT_OURS ((CUresult)0x7f02) /* the driver has to answer */

#define SMALLEST_MANAGED (4 * MIB)

/* Start-up */

/* Whether hooks do anything. It is false in mode off, and in a forked child of a CUDA process. */
extern _Atomic bool memory_active;

/* Once, when the driver is bound. `missing` is a required symbol that it lacks, or NULL. */
void memory_start(const char *missing);

/* The program is about to get a call that may write to the GPU unseen. */
void memory_lose_sight(const char *name, int version);

/* It is about to launch a kernel whose arguments were set by earlier calls. */
void memory_launch_unseen(void);

/* Work for the GPU
 *
 * A hook calls one memory_before_*(). On CUDA_SUCCESS it makes the driver's call. Whatever
 * happened, it returns what memory_after() makes of the result. */

struct call {
    struct gate_lane *lane;
    struct upload *upload;
    bool began_trial;
    bool refused; /* by us, so the driver must not get it */
};

enum access {
    ACCESS_READ,
    ACCESS_COPY,
    ACCESS_FILL
};

#define SPAN_TO_END SIZE_MAX

struct span {
    CUdeviceptr address;
    size_t size; /* or SPAN_TO_END, of the allocation */
    enum access access;
};

/* The spans of a call. `at` gives the one of that index, which may be empty. */
struct spans {
    size_t count;
    struct span (*at)(const void *source, size_t index);
    const void *source;
};

struct host_copy {
    CUdeviceptr to;
    const void *from;
    size_t size;
    CUstream stream;
    bool asynchronous;
};

struct fill {
    CUdeviceptr address;
    size_t count, width;
    uint32_t value;
    CUstream stream;
};

CUresult memory_before_spans(struct call *call, struct spans spans, CUstream stream);

/* Either address may be 0, or the host's. */
CUresult memory_before_copy(struct call *call, CUdeviceptr to, CUdeviceptr from, size_t size,
                            CUstream stream);

/* `from` may turn out to be device memory. */
CUresult memory_before_upload(struct call *call, const struct host_copy *copy);

/* Whether the program uses a GPU that cannot reach some of our memory. */
extern _Atomic bool memory_has_unreached;

/* If so, one of these stands in for the driver's copy, unless it gives MEMORY_NOT_OURS. `stream` is
 * NULL for a synchronous one. */
CUresult memory_cross_line(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
CUresult memory_cross_2d(const CUDA_MEMCPY2D *copy, CUstream stream);
CUresult memory_cross_3d(const CUDA_MEMCPY3D *copy, CUstream stream);

CUresult memory_before_fill(struct call *call, struct fill fill);

CUresult memory_before_launch(struct call *call, CUfunction function, void **parameters,
                              void **extra, CUstream stream);

/* Several at once, or with NULL one whose arguments cannot be seen. */
CUresult memory_before_launches(struct call *call, const CUDA_LAUNCH_PARAMS *launches,
                                unsigned count);

CUresult memory_before_graph_launch(struct call *call, CUgraphExec graph, CUstream stream);

/* The address goes into an object that is used later, and the driver may check it now. */
CUresult memory_before_embedding(CUdeviceptr address);

CUresult memory_after_slowly(struct call *call, CUresult result);

static inline CUresult memory_after(struct call *call, CUresult result) {
    if (UNLIKELY(result != CUDA_SUCCESS || call->upload))
        return memory_after_slowly(call, result);
    if (call->lane)
        gate_leave(call->lane);
    return result;
}

/* Explains an illegal address, the first time. Returns `result`. */
CUresult memory_check_fault(CUresult result);

/* Allocation */

/* The course of one call that takes GPU memory. It starts as all zero. */
struct attempt {
    struct device *device;
    size_t bytes;
    struct pressure pressure;
    bool in_gate; /* a launch, which must not wait for the lock */
    bool reclaimed, charged;
};

/* After out-of-memory: makes room, and says whether to call again. */
bool memory_retry(struct attempt *attempt);

/* Names the GPU, for a call that does not use the current context's. */
struct attempt *memory_aim(struct attempt *attempt, CUdevice device);

/* Names the current context's, unless one is named. */
void memory_aim_here(struct attempt *attempt);

CUresult memory_allocate(CUdeviceptr *address, size_t size);

/* `pool` is NULL for the device's current one. */
CUresult memory_allocate_ordered(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream);

/* `stream` is NULL for cuMemFree. */
CUresult memory_free(CUdeviceptr address, CUstream stream);

enum foreign_kind {
    FOREIGN_DEVICE,
    FOREIGN_PITCHED,
    FOREIGN_MANAGED,
    FOREIGN_STREAM_ORDERED,
    FOREIGN_VMM,
    FOREIGN_ARRAY,
    FOREIGN_KIND_COUNT
};

/* Around an allocation that the driver makes itself, of attempt->bytes. `key` is its address or
 * handle. `stream` is NULL unless it is stream-ordered. */
CUresult memory_before_foreign(struct attempt *attempt, enum foreign_kind kind, CUstream stream);
CUresult memory_after_foreign(struct attempt *attempt, enum foreign_kind kind, uint64_t key,
                              CUresult result);

/* Before the driver frees it, because another thread may get the same key at once. */
struct foreign *memory_take_foreign(enum foreign_kind kind, uint64_t key);
CUresult memory_foreign_freed(struct foreign *foreign, CUresult result);

/* The program's own VMM memory lasts while it is mapped, even after its handle is released. */
void memory_foreign_retained(uint64_t handle);
void memory_foreign_mapped(CUdeviceptr address, size_t size, uint64_t handle);
void memory_foreign_unmapped(CUdeviceptr address, size_t size);

/* cuMemGetInfo, with `query` as the driver's. */
CUresult memory_get_info(CUresult (*query)(size_t *, size_t *), size_t *free_bytes, size_t *total);

/* Contexts, captures, kernels and graphs */

void memory_context_created(CUcontext context, CUdevice device, bool primary);

/* Around a call that may destroy a context: this one, or unless `device` is negative its primary
 * one. */
struct ending {
    CUcontext context;
    CUdevice device;
    bool primary;
    int cancel_state;
};

/* A green context holds its device's primary one. Negative for a bad handle. */
CUdevice memory_green_device(CUgreenCtx green);

struct ending memory_context_ending(CUcontext context, CUdevice device);
CUresult memory_context_ended(struct ending ending, bool certain, CUresult result);

struct capture;
CUresult memory_capture_beginning(struct capture **capture, CUstream stream,
                                  CUstreamCaptureMode mode);
CUresult memory_capture_begun(struct capture *capture, CUresult result);
CUresult memory_capture_ended(CUstream stream, CUresult result);
CUresult memory_stream_destroyed(CUstream stream, CUresult result);

/* Whether this thread's allocation would break the rules of an open capture. The driver gets such a
 * call, so that it fails as it would without us. The second does the same for cuMemFree. */
bool memory_capture_forbids_allocation(void);
bool memory_capture_refuses_free(CUdeviceptr address);

/* `module` is a CUmodule or a CUlibrary. It came from `image`, or else from the file `path`. */
void memory_module_loaded(const void *module, const void *image, const char *path);
void memory_module_unloading(const void *module);

/* A library has a module of its own in each context, which nobody loads. */
void memory_module_derived(CUmodule module, CUlibrary library);
void memory_function_derived(CUfunction function, CUkernel kernel);

/* After `executable` was instantiated from `graph`, or updated to it. */
void memory_graph_built(CUgraphExec executable, CUgraph graph, bool is_update);
void memory_graph_destroying(CUgraphExec executable);

/* What one node does. All zero is a node that touches no memory. */
struct node_work {
    struct spans spans;
    CUfunction function;
    void **parameters, **extra;
    CUgraph child;
    bool opaque;
};

/* memory_before_embedding() for each of its spans. */
CUresult memory_before_node(struct node_work work);

/* After a node of an executable graph was changed. NULL means that it was switched on or off. */
void memory_graph_edited(CUgraphExec executable, CUgraphNode node, const struct node_work *work);

/* Questions about pointers. Each may give MEMORY_NOT_OURS. */

bool memory_owns(CUdeviceptr address);
CUresult memory_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr address);
CUresult memory_attribute(void *data, CUpointer_attribute attribute, CUdeviceptr address);
CUresult memory_attributes(unsigned count, CUpointer_attribute *attributes, void **data,
                           CUdeviceptr address);
CUresult memory_set_attribute(const void *value, CUpointer_attribute attribute,
                              CUdeviceptr address);

/* Another device is about to address it. Succeeds for memory that is not ours. */
CUresult memory_pin(CUdeviceptr address);

CUresult memory_ipc_export(CUipcMemHandle *handle, CUdeviceptr address);
CUresult memory_ipc_open(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
CUresult memory_ipc_close(CUdeviceptr address);

#endif
