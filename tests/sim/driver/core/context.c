// Created and primary contexts, each thread's stack of them, and peer access.
#include "tests/sim/driver/core/context.h"

#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/graph/capture.h"
#include "tests/sim/driver/host/host.h"
#include "tests/sim/driver/host/setting.h"
#include "tests/sim/driver/memory/allocate.h"
#include "tests/sim/driver/memory/pool.h"
#include "tests/sim/driver/work/queue.h"

enum {
    MAX_DEPTH = 64
};

static _Thread_local struct {
    unsigned depth;
    struct context *items[MAX_DEPTH];
} stack;

struct context *context_on_top(void) {
    return stack.depth ? stack.items[stack.depth - 1] : NULL;
}

static struct context *working_form(struct context *context) {
    return context && context->is_green && context->active ? devices[context->device].primary
                                                           : context;
}

struct context *context_current(void) {
    return working_form(context_on_top());
}

static CUresult context_check(const struct context *context) {
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    return context->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_check_current(void) {
    return context_check(context_current());
}

CUresult context_find(CUcontext handle, struct context **context) {
    *context = working_form(handle ? object_find(handle, OBJECT_CONTEXT) : context_on_top());
    return context_check(*context);
}

static struct context *context_new(CUdevice device) {
    struct context *context = must_allocate(sizeof *context);
    context->device = device;
    object_add(&context->object, OBJECT_CONTEXT);
    return context;
}

static void context_activate(struct context *context, unsigned flags) {
    host_self->contexts[devices[context->device].gpu] += !context->active;
    context->active = true;
    context->id = unique_id();
    context->flags = flags;
    context->peers = 0;
    context->limits[CU_LIMIT_STACK_SIZE] = 1024;
    context->limits[CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20;
    context->limits[CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20;
}

// Handles, mappings and pool memory belong to no context, and stay.
static void context_deactivate(struct context *context) {
    if (!context || !context->active)
        return;
    context->active = false;
    host_self->contexts[devices[context->device].gpu]--;
    queue_drain(context);
    captures_abandon(context);
    objects_destroy_owned(context);
    allocations_free_owned(context);
    context->legacy_stream = context->thread_streams = NULL;
}

API(cuCtxPushCurrent, _v2, 4000, AFTER_INIT, (CUcontext, handle)) {
    struct context *context = object_find(handle, OBJECT_CONTEXT);
    if (handle && !context) {
        complain("cuCtxPushCurrent of %p, which is no context: a real driver may crash",
                 (void *)handle);
        abort();
    }
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (stack.depth == MAX_DEPTH)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stack.items[stack.depth++] = context;
    return CUDA_SUCCESS;
}

API(cuCtxPopCurrent, _v2, 4000, AFTER_INIT, (CUcontext *, handle)) {
    if (!stack.depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (handle)
        *handle = (CUcontext)context_on_top();
    stack.depth--;
    return CUDA_SUCCESS;
}

API(cuCtxPushCurrent, , 2000, AFTER_INIT, (CUcontext, handle)) {
    return do_cuCtxPushCurrent_v2(handle);
}

API(cuCtxPopCurrent, , 2000, AFTER_INIT, (CUcontext *, handle)) {
    return do_cuCtxPopCurrent_v2(handle);
}

API(cuCtxSetCurrent, , 4000, AFTER_INIT, (CUcontext, handle)) {
    if (handle && !object_find(handle, OBJECT_CONTEXT))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (stack.depth)
        stack.depth--;
    return handle ? do_cuCtxPushCurrent_v2(handle) : CUDA_SUCCESS;
}

API(cuCtxGetCurrent, , 4000, AFTER_INIT, (CUcontext *, handle)) {
    VALID(handle);
    *handle = (CUcontext)context_on_top();
    return CUDA_SUCCESS;
}

API(cuCtxCreate, _v2, 3020, HEALTHY, (CUcontext *, handle), (unsigned, flags), (CUdevice, device)) {
    VALID(handle && flags <= CU_CTX_FLAGS_MASK);
    TRY(device_check(device));
    struct context *context = context_new(device);
    context_activate(context, flags);
    *handle = (CUcontext)context;
    return do_cuCtxPushCurrent_v2(*handle);
}

API(cuCtxCreate, _v3, 11040, HEALTHY, (CUcontext *, handle), (CUexecAffinityParam *, affinities),
    (int, count), (unsigned, flags), (CUdevice, device)) {
    return count ? CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY : do_cuCtxCreate_v2(handle, flags, device);
}

API(cuCtxCreate, _v4, 12050, HEALTHY, (CUcontext *, handle), (CUctxCreateParams *, parameters),
    (unsigned, flags), (CUdevice, device)) {
    int count = parameters ? parameters->numExecAffinityParams : 0;
    return do_cuCtxCreate_v3(handle, NULL, count, flags, device);
}

API(cuCtxDestroy, _v2, 4000, AFTER_INIT, (CUcontext, handle)) {
    VALID(handle);
    struct context *context;
    TRY(context_find(handle, &context));
    if (context == devices[context->device].primary)
        return CUDA_ERROR_INVALID_CONTEXT;
    object_remove(&context->object);
    context_deactivate(context);
    if (context == context_current())
        stack.depth--;
    return CUDA_SUCCESS;
}

API(cuCtxDestroy, , 2000, AFTER_INIT, (CUcontext, handle)) {
    return do_cuCtxDestroy_v2(handle);
}

// There is no cuCtxAttach, so the count that this lowers is always one.
API(cuCtxDetach, , 2000, AFTER_INIT, (CUcontext, handle)) {
    return do_cuCtxDestroy_v2(handle);
}

CUresult primary_retain(CUdevice ordinal) {
    TRY(device_check(ordinal));
    struct device *device = &devices[ordinal];
    if (!device->primary)
        device->primary = context_new(ordinal);
    if (!device->primary->active)
        context_activate(device->primary, device->primary_flags);
    device->retains++;
    return CUDA_SUCCESS;
}

CUresult primary_release(CUdevice device) {
    TRY(device_check(device));
    if (!devices[device].retains)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--devices[device].retains == 0)
        context_deactivate(devices[device].primary);
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRetain, , 7000, AFTER_INIT, (CUcontext *, handle), (CUdevice, device)) {
    VALID(handle);
    TRY(primary_retain(device));
    *handle = (CUcontext)devices[device].primary;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRelease, _v2, 11000, AFTER_INIT, (CUdevice, device)) {
    return primary_release(device);
}

API(cuDevicePrimaryCtxReset, _v2, 11000, AFTER_INIT, (CUdevice, device)) {
    TRY(device_check(device));
    context_deactivate(devices[device].primary);
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxSetFlags, _v2, 11000, AFTER_INIT, (CUdevice, device), (unsigned, flags)) {
    TRY(device_check(device));
    VALID(flags <= CU_CTX_FLAGS_MASK);
    devices[device].primary_flags = flags;
    if (devices[device].primary)
        devices[device].primary->flags = flags;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRelease, , 7000, AFTER_INIT, (CUdevice, device)) {
    return do_cuDevicePrimaryCtxRelease_v2(device);
}

API(cuDevicePrimaryCtxReset, , 7000, AFTER_INIT, (CUdevice, device)) {
    return do_cuDevicePrimaryCtxReset_v2(device);
}

API(cuDevicePrimaryCtxSetFlags, , 7000, AFTER_INIT, (CUdevice, device), (unsigned, flags)) {
    return do_cuDevicePrimaryCtxSetFlags_v2(device, flags);
}

API(cuDevicePrimaryCtxGetState, , 7000, AFTER_INIT, (CUdevice, device), (unsigned *, flags),
    (int *, active)) {
    TRY(device_check(device));
    VALID(flags && active);
    const struct context *primary = devices[device].primary;
    *active = primary && primary->active;
    *flags = *active ? primary->flags : devices[device].primary_flags;
    return CUDA_SUCCESS;
}

API(cuCtxGetDevice, _v2, 13000, AFTER_INIT, (CUdevice *, device), (CUcontext, handle)) {
    VALID(device);
    struct context *context;
    TRY(context_find(handle, &context));
    *device = context->device;
    return CUDA_SUCCESS;
}

API(cuCtxGetDevice, , 2000, AFTER_INIT, (CUdevice *, device)) {
    return do_cuCtxGetDevice_v2(device, NULL);
}

API(cuCtxSynchronize, _v2, 13000, AFTER_INIT, (CUcontext, handle)) {
    struct context *context;
    TRY(context_find(handle, &context));
    TRY(capture_check_context_wait(context));
    queue_drain(context);
    pools_release_excess();
    return driver.fault;
}

API(cuCtxSynchronize, , 2000, AFTER_INIT, (void, )) {
    return do_cuCtxSynchronize_v2(NULL);
}

API(cuCtxGetId, , 12000, AFTER_INIT, (CUcontext, handle), (unsigned long long *, id)) {
    VALID(id);
    struct context *context;
    TRY(context_find(handle, &context));
    *id = context->id;
    return CUDA_SUCCESS;
}

API(cuCtxGetApiVersion, , 3020, AFTER_INIT, (CUcontext, handle), (unsigned *, version)) {
    VALID(version);
    struct context *context;
    TRY(context_find(handle, &context));
    *version = 3020;
    return CUDA_SUCCESS;
}

API(cuCtxGetFlags, , 7000, IN_CONTEXT, (unsigned *, flags)) {
    VALID(flags);
    *flags = context_current()->flags;
    return CUDA_SUCCESS;
}

API(cuCtxSetFlags, , 12010, IN_CONTEXT, (unsigned, flags)) {
    VALID(flags <= CU_CTX_FLAGS_MASK);
    context_current()->flags = flags;
    return CUDA_SUCCESS;
}

API(cuCtxGetLimit, , 3010, IN_CONTEXT, (size_t *, value), (CUlimit, limit)) {
    VALID(value && limit < CU_LIMIT_MAX);
    *value = context_current()->limits[limit];
    return CUDA_SUCCESS;
}

API(cuCtxSetLimit, , 3010, IN_CONTEXT, (CUlimit, limit), (size_t, value)) {
    VALID(limit < CU_LIMIT_MAX);
    context_current()->limits[limit] = value;
    return CUDA_SUCCESS;
}

API(cuCtxEnablePeerAccess, , 4000, IN_CONTEXT, (CUcontext, handle), (unsigned, flags)) {
    VALID(flags == 0);
    struct context *context = context_current(), *peer;
    TRY(context_find(handle, &peer));
    if (peer->device == context->device || switches.no_peers)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context->peers >> peer->device & 1)
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    context->peers |= 1U << peer->device;
    return CUDA_SUCCESS;
}

API(cuCtxDisablePeerAccess, , 4000, IN_CONTEXT, (CUcontext, handle)) {
    struct context *context = context_current(), *peer;
    TRY(context_find(handle, &peer));
    if (!(context->peers >> peer->device & 1))
        return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    context->peers &= ~(1U << peer->device);
    return CUDA_SUCCESS;
}
