/* The GPUs and contexts that the program uses. */
#pragma once

#include <pthread.h>

#include "shim/client/election.h"
#include "shim/digest/digest.h"
#include "shim/gpu/driver.h"

#define MAX_CONTEXTS 256

enum support {
    SUPPORT_UNKNOWN,
    SUPPORT_PRESENT,
    SUPPORT_ABSENT
};

/* Never freed. Its identity is fixed once device_get() has returned it. */
struct device {
    CUdevice ordinal;
    struct gpu_id id;
    uint64_t total_bytes;
    uint64_t limit; /* on private memory, or 0 */
    bool limit_explained;

    _Atomic enum support support;
    struct failure unsupported;
    struct vmm vmm;

    pthread_mutex_t first_allocation; /* held through the election, outside the memory lock */
    _Atomic bool elected;
    struct election election;
    struct lock presence;

    _Atomic(CUcontext) primary;
    unsigned transients;
    uint64_t awaited_bytes; /* space/pressure.h */
    unsigned room_waiters;  /* calls that have let go of the lock to wait for room */
    uint64_t uploaded_bytes, skipped_bytes;
    uint64_t strayed_bytes;  /* space/usage.h */
    uint64_t attached_bytes; /* at any time so far */
    uint64_t host_bytes;     /* that stand in for its memory now */
    uint64_t swapped_bytes;  /* of extents that are swapped out */
    uint64_t credit_mark;    /* the sum of attached and host bytes at which the credit is used up */
    /* Memory that the driver allocated itself: large allocations by reason, and all that the limit
     * counts. */
    uint64_t driver_bytes[REASON_COUNT], driver_bytes_charged;

    struct device *_Atomic next;
};

/* Grows at its end only, so it can be walked without the lock. */
extern struct device *_Atomic devices;

/* Whether that GPU has access to our memory on this one. Needs no lock. */
static inline bool device_is_open_to(const struct device *device, CUdevice ordinal) {
    return ordinal == device->ordinal ||
           (ordinal >= 0 && ordinal < MAX_DEVICES && (device->vmm.peers >> ordinal & 1));
}

/* The device of a context that is not current. Needs no lock. */
CUresult context_device(CUcontext context, CUdevice *ordinal);

/* NULL unless device_get() has met it. Needs no lock. */
struct device *device_find(CUdevice ordinal);

/* NULL if the driver does not know it. */
struct device *device_get(CUdevice ordinal);

/* The device of the thread's context, which is noted too. NULL without one. */
struct device *device_current(CUcontext *context);

/* Returns whether it is new. */
bool context_add(CUcontext context, struct device *device);
void context_remove(CUcontext context);

/* CUDA_LAUNCH_BLOCKING was set when a context was added. Python programs set it after they have
 * loaded the driver, and reading it at a launch could race with another thread's setenv(). */
extern bool launches_block;

/* Around a call that may destroy it, and that runs without the lock because it waits for kernels.
 * Meanwhile we leave the context alone, so nothing can be drained. */
void context_begin_ending(CUcontext context);
void context_finish_ending(CUcontext context);
bool context_is_ending(CUcontext context);
bool context_any_ending(void);

/* Whether the process has never had two at once. Needs no lock. */
bool context_is_the_only_one(void);

/* A list of contexts is good while this stands. Needs no lock. */
extern _Atomic uint64_t context_endings_begun;

/* capture_safe_synchronize(), without the lock meanwhile. It succeeds for a context that is gone.
 */
CUresult context_synchronize_unlocked(CUcontext context);

/* Gives such a call a moment to leave the driver, before the context is destroyed under it.
 * Lets go of the lock meanwhile. */
void context_await_unused(CUcontext context);

/* Lists the device's contexts, or with NULL all. Returns how many. */
size_t context_list(const struct device *device, CUcontext list[MAX_CONTEXTS]);

bool device_has_context(const struct device *device);

/* The first that has memory swapped out, or NULL. */
const struct device *device_first_swapped(void);

/* Makes one of its contexts current until the end of the block, if it has one. Our own threads have
 * none, and nothing promises that mapping works without. The lock must be held throughout. */
#define DEVICE_SCOPE(device)                                                                       \
    SCOPED(context_scope_end) const CUresult device_scope = device_scope_begin(device)

CUresult device_scope_begin(const struct device *device);

/* Around the time in which this process holds memory that it will give back by itself: a copy, or
 * an allocation that was freed. A neighbour that runs out of memory waits for that. They nest. */
void device_begin_transient(struct device *device);
void device_end_transient(struct device *device);

/* The driver's own figure, or 0. */
uint64_t device_free_bytes(const struct device *device);

/* Whether that much is free, or idle in the pool. */
bool device_has_room(const struct device *device, uint64_t bytes);
/* The same, but true if the driver does not say: for a copy that a kernel may fault without. */
bool device_may_have_room(const struct device *device, uint64_t bytes);

/* A stream of our own, which waits for none of the program's. */
struct own_stream {
    CUstream stream; /* NULL until it is opened */
    CUresult pushed;
};

/* Declares one. Once it is opened, a context of its device is current until the end of the block.
 */
#define OWN_STREAM_SCOPE(name)                                                                     \
    SCOPED(own_stream_end) struct own_stream name = {.pushed = CUDA_ERROR_INVALID_CONTEXT}

/* May be called again, for the same device. RESULT_BUSY while its only context may be ending. */
CUresult own_stream_open(struct own_stream *own, const struct device *device);

/* Counts one more thread that uses that context without the lock, and for which its end waits. The
 * thread lowers the count again. */
_Atomic unsigned *context_add_user(const struct device *device);

/* Waits for its work, if it was opened. Returns `result` if that is a failure. */
CUresult own_stream_wait(const struct own_stream *own, CUresult result);

/* Loads it once for the context of own_stream_open(), and lets go of the lock meanwhile. The driver
 * may wait for running kernels then, so this belongs in a call that the program expects to block.
 */
void device_load_digest_kernel(const struct device *device);

/* That kernel, or NULL if pages have to be read back. */
const struct digest_kernel *device_digest_kernel(const struct device *device);
/* The same, if it was loaded in this context. */
const struct digest_kernel *context_digest_kernel(CUcontext handle);

static inline void own_stream_end(const struct own_stream *own) {
    context_scope_end(&own->pushed);
}
