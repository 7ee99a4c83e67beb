#include "shim/sync/device.h"

#include <inttypes.h>
#include <stdlib.h>

#include "shim/base/log.h"
#include "shim/client/requests.h"
#include "shim/client/server.h"
#include "shim/sync/capture.h"
#include "shim/sync/lock.h"
#include "shim/trace/trace.h"

struct context {
    CUcontext handle;
    struct device *device;
    CUstream stream; /* made at first need, and destroyed with the context */
    struct digest_kernel digest_kernel;
    bool digest_kernel_tried;
    _Atomic unsigned waiters;
    unsigned endings; /* calls in the driver that may destroy it */
};

struct device *_Atomic devices;

/* A place without a handle is free. */
static struct context contexts[MAX_CONTEXTS];
static _Atomic size_t context_count;
static unsigned endings;

_Atomic uint64_t context_endings_begun;

static void trace_device(const struct device *device) {
    struct vmm vmm = {0};
    struct failure ignored;
    vmm_init(&vmm, device->ordinal, &ignored);
    trace_write("gpu", "\"gpu\":%d,\"uuid\":\"%s\",\"total_bytes\":%" PRIu64 ",\"page_size\":%zu",
                device->ordinal, text_uuid(device->id.bytes).text, device->total_bytes,
                vmm.granularity ? MAX(vmm.granularity, SMALLEST_PAGE) : 2 * MIB);
}

struct device *device_find(CUdevice ordinal) {
    for (struct device *device = devices; device; device = device->next)
        if (device->ordinal == ordinal)
            return device;
    return NULL;
}

static void note_visible_gpus(void) {
    struct visible_gpus visible = {0};
    int count = 0;
    CUuuid uuid;
    driver.cuDeviceGetCount(&count);
    for (CUdevice ordinal = 0; ordinal < MIN(count, MOST_VISIBLE_GPUS); ordinal++)
        if (driver.cuDeviceGetUuid(&uuid, ordinal) == CUDA_SUCCESS)
            memcpy(visible.ids[visible.count++].bytes, uuid.bytes, sizeof uuid.bytes);
    server_note_gpus(&visible);
}

struct device *device_get(CUdevice ordinal) {
    struct device *_Atomic *link = &devices;
    for (struct device *known = *link; known; link = &known->next, known = *link)
        if (known->ordinal == ordinal)
            return known;
    CUuuid uuid;
    size_t total = 0;
    if (ordinal < 0 || ordinal >= MAX_DEVICES ||
        driver.cuDeviceGetUuid(&uuid, ordinal) != CUDA_SUCCESS ||
        driver.cuDeviceTotalMem(&total, ordinal) != CUDA_SUCCESS)
        return NULL;
    struct device *device = calloc(1, sizeof *device);
    if (!device)
        return NULL;
    if (!devices)
        note_visible_gpus();
    device->ordinal = device->election.ordinal = ordinal;
    memcpy(device->id.bytes, uuid.bytes, sizeof device->id.bytes);
    device->election.gpu = device->id;
    device->total_bytes = total;
    device->limit = settings.mode == MODE_TRACE ? 0 : amount_bytes(settings.memory_limit, total);
    pthread_mutex_init(&device->first_allocation, NULL);
    if (trace_enabled)
        trace_device(device);
    *link = device;
    return device;
}

CUresult context_device(CUcontext context, CUdevice *ordinal) {
    CONTEXT_SCOPE(pushed, context);
    return pushed == CUDA_SUCCESS ? driver.cuCtxGetDevice(ordinal) : pushed;
}

static struct context *find_context(CUcontext handle) {
    for (size_t i = 0; i < context_count; i++)
        if (contexts[i].handle == handle)
            return &contexts[i];
    return NULL;
}

/* A green context's memory is the primary context's, which it keeps alive, and synchronising that
 * one covers it. */
static CUcontext lasting_form(CUcontext context, CUdevice ordinal) {
    CUgreenCtx green = NULL;
    CUcontext primary = NULL;
    if (find_context(context) || !driver.cuStreamGetGreenCtx ||
        driver.cuStreamGetGreenCtx(CU_STREAM_LEGACY, &green) || !green ||
        driver.cuDevicePrimaryCtxRetain(&primary, ordinal))
        return context;
    driver.cuDevicePrimaryCtxRelease(ordinal);
    return primary;
}

struct device *device_current(CUcontext *context) {
    CUdevice ordinal = 0;
    if (driver.cuCtxGetCurrent(context) != CUDA_SUCCESS || !*context ||
        driver.cuCtxGetDevice(&ordinal) != CUDA_SUCCESS)
        return NULL;
    *context = lasting_form(*context, ordinal);
    struct device *device = device_get(ordinal);
    if (device)
        context_add(*context, device);
    return find_context(*context) ? device : NULL;
}

bool launches_block;

bool context_add(CUcontext handle, struct device *device) {
    struct context *context = find_context(NULL);
    if (find_context(handle) || (!context && context_count == MAX_CONTEXTS))
        return false;
    context = context ? context : &contexts[context_count++];
    context->handle = handle;
    context->device = device;
    context->stream = NULL;
    context->digest_kernel = (struct digest_kernel){0};
    context->digest_kernel_tried = false;
    context->endings = 0;
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    launches_block |= blocking && strtol(blocking, NULL, 10) != 0;
    return true;
}

void context_remove(CUcontext handle) {
    struct context *context = find_context(handle);
    if (context) {
        context->handle = NULL;
        context->device = NULL;
    }
}

void context_begin_ending(CUcontext handle) {
    struct context *context = find_context(handle);
    endings++;
    context_endings_begun++;
    if (context)
        context->endings++;
}

void context_finish_ending(CUcontext handle) {
    struct context *context = find_context(handle);
    endings--;
    if (context && context->endings)
        context->endings--;
}

bool context_is_ending(CUcontext handle) {
    const struct context *context = handle ? find_context(handle) : NULL;
    return context && context->endings;
}

bool context_is_the_only_one(void) {
    return context_count == 1;
}

bool context_any_ending(void) {
    return endings > 0;
}

/* Most releases of a primary context are not its last. A thread that is using it knows that. */
static bool is_usable(const struct context *context) {
    CUcontext current = NULL;
    return !context->endings ||
           (driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == context->handle);
}

CUresult context_synchronize_unlocked(CUcontext handle) {
    struct context *context = find_context(handle);
    if (!context)
        return CUDA_SUCCESS;
    if (!is_usable(context))
        return RESULT_BUSY;
    context->waiters++;
    UNLOCKED_SCOPE;
    const CUresult result = capture_safe_synchronize(handle);
    context->waiters--;
    return result;
}

void context_await_unused(CUcontext handle) {
    const struct context *context = handle ? find_context(handle) : NULL;
    const int64_t deadline = clock_now() + DESTROY_PATIENCE;
    UNLOCKED_SCOPE;
    while (context && context->waiters && clock_now() < deadline)
        clock_sleep(1);
}

size_t context_list(const struct device *device, CUcontext list[MAX_CONTEXTS]) {
    size_t count = 0;
    for (const struct context *context = contexts; context < contexts + context_count; context++)
        if (context->handle && (!device || context->device == device))
            list[count++] = context->handle;
    return count;
}

static struct context *context_on(const struct device *device) {
    for (size_t i = 0; i < context_count; i++)
        if (contexts[i].device == device && is_usable(&contexts[i]))
            return &contexts[i];
    return NULL;
}

bool device_has_context(const struct device *device) {
    for (size_t i = 0; i < context_count; i++)
        if (contexts[i].device == device)
            return true;
    return false;
}

CUresult device_scope_begin(const struct device *device) {
    const struct context *context = context_on(device);
    return context ? driver.cuCtxPushCurrent(context->handle) : CUDA_ERROR_INVALID_CONTEXT;
}

void device_begin_transient(struct device *device) {
    if (device->transients++ == 0)
        election_announce_transient(&device->election);
}

void device_end_transient(struct device *device) {
    if (--device->transients == 0)
        election_retract_transient(&device->election);
}

static uint64_t free_bytes_or(const struct device *device, uint64_t if_unanswered) {
    const struct context *context = context_on(device);
    if (!context)
        return 0;
    size_t free_bytes = 0;
    CONTEXT_SCOPE(pushed, context->handle);
    return pushed == CUDA_SUCCESS && driver.cuMemGetInfo(&free_bytes, &(size_t){0}) == CUDA_SUCCESS
               ? free_bytes
               : if_unanswered;
}

const struct device *device_first_swapped(void) {
    const struct device *device = devices;
    while (device && !device->swapped_bytes)
        device = device->next;
    return device;
}

uint64_t device_free_bytes(const struct device *device) {
    return free_bytes_or(device, 0);
}

static bool is_idle_in_pool(const struct device *device, uint64_t missing) {
    return !missing || missing <= request_usage(device->id).idle_bytes;
}

bool device_has_room(const struct device *device, uint64_t bytes) {
    return is_idle_in_pool(device, excess(bytes, device_free_bytes(device)));
}

bool device_may_have_room(const struct device *device, uint64_t bytes) {
    return is_idle_in_pool(device, excess(bytes, free_bytes_or(device, bytes)));
}

CUresult own_stream_open(struct own_stream *own, const struct device *device) {
    struct context *context = context_on(device);
    if (!context)
        return device_has_context(device) ? RESULT_BUSY : CUDA_ERROR_INVALID_CONTEXT;
    if (own->pushed != CUDA_SUCCESS)
        own->pushed = driver.cuCtxPushCurrent(context->handle);
    CUresult result = own->pushed;
    CUstream stream = context->stream;
    if (result == CUDA_SUCCESS && !stream)
        result = driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result == CUDA_SUCCESS)
        own->stream = context->stream = stream;
    return result;
}

_Atomic unsigned *context_add_user(const struct device *device) {
    struct context *context = context_on(device);
    context->waiters++;
    return &context->waiters;
}

CUresult own_stream_wait(const struct own_stream *own, CUresult result) {
    return own->stream ? driver_finish_stream(own->stream, result) : result;
}

static bool load_unlocked(struct digest_kernel *kernel, CUstream stream, struct failure *failure) {
    UNLOCKED_SCOPE;
    return digest_kernel_load(kernel, stream, failure);
}

void device_load_digest_kernel(const struct device *device) {
    struct context *context = context_on(device);
    CUcontext current = NULL;
    /* Only the thread's own context is sure to outlast the time without the lock. */
    if (!context || context->digest_kernel_tried || capture_any_open() ||
        driver.cuCtxGetCurrent(&current) != CUDA_SUCCESS ||
        lasting_form(current, device->ordinal) != context->handle)
        return;
    RELAXED_CAPTURE_SCOPE;
    OWN_STREAM_SCOPE(own);
    if (own_stream_open(&own, device) != CUDA_SUCCESS)
        return;
    context->digest_kernel_tried = true;
    struct digest_kernel kernel;
    struct failure failure;
    if (load_unlocked(&kernel, own.stream, &failure))
        context->digest_kernel = kernel;
    else
        log_info("weights on GPU %d are checked by reading them back, which is slower: %s",
                 device->ordinal, failure.text);
}

const struct digest_kernel *device_digest_kernel(const struct device *device) {
    const struct context *context = context_on(device);
    return context && context->digest_kernel.function ? &context->digest_kernel : NULL;
}

const struct digest_kernel *context_digest_kernel(CUcontext handle) {
    const struct context *context = handle ? find_context(handle) : NULL;
    return context && context == context_on(context->device) ? device_digest_kernel(context->device)
                                                             : NULL;
}
