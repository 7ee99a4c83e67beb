/* Contexts come and go. The driver frees cuMemAlloc's memory with its context, but not VMM's. */
#include <pthread.h>

#include "shim/arbiter/presence.h"
#include "shim/calls/memory/driver_memory.h"
#include "shim/calls/objects/objects.h"
#include "shim/client/client.h"
#include "shim/guard/kernel.h"
#include "shim/guard/observe.h"
#include "shim/space/peer_access.h"
#include "shim/space/release.h"
#include "shim/sync/capture.h"
#include "shim/sync/fence.h"
#include "shim/sync/lock.h"

void memory_context_coming(CUdevice ordinal) {
    CALL_SCOPE;
    LOCK_SCOPE;
    struct device *device = settings.mode == MODE_TRACE ? NULL : device_get(ordinal);
    if (device && !device_has_context(device))
        presence_announce(&device->presence, settings.directory, device->id, client_name());
}

void memory_context_created(CUcontext context, CUdevice ordinal, bool primary) {
    CALL_SCOPE;
    DRIVER_LOCK_SCOPE;
    /* The handle of one that has just ended may be given out again before we have forgotten it. */
    while (context_is_ending(context)) {
        UNLOCKED_SCOPE;
        clock_sleep(1);
    }
    struct device *device = device_get(ordinal);
    if (device && primary)
        device->primary = context;
    if (device && context_add(context, device))
        peer_access_update();
}

static bool primary_is_active(CUdevice ordinal) {
    unsigned flags = 0;
    int active = 1;
    driver.cuDevicePrimaryCtxGetState(ordinal, &flags, &active);
    return active;
}

/* It may have been retained where no hook saw it. */
static CUcontext primary_of(CUdevice ordinal) {
    struct device *device = device_get(ordinal);
    CUcontext primary = NULL;
    if (device && !device->primary && device_has_context(device) && primary_is_active(ordinal) &&
        driver.cuDevicePrimaryCtxRetain(&primary, ordinal) == CUDA_SUCCESS) {
        device->primary = primary;
        driver.cuDevicePrimaryCtxRelease(ordinal);
    }
    return device ? device->primary : NULL;
}

CUdevice memory_green_device(CUgreenCtx green) {
    CALL_SCOPE;
    CUcontext context = NULL;
    CUdevice ordinal = -1;
    return driver.cuCtxFromGreenCtx(&context, green) || context_device(context, &ordinal) ? -1
                                                                                          : ordinal;
}

struct ending memory_context_ending(CUcontext context, CUdevice device) {
    struct ending ending = {.context = context, .device = device, .primary = device >= 0};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &ending.cancel_state);
    CALL_SCOPE;
    LOCK_SCOPE;
    if (ending.primary)
        ending.context = primary_of(device);
    if (!ending.context)
        return ending;
    context_begin_ending(ending.context);
    /* Its kernels' handles may be given out again as soon as it has gone. */
    kernel_forget_handles();
    fence_await_leaving(ending.context);
    context_await_unused(ending.context);
    return ending;
}

/* cuCtxDetach takes the current context, and pops it if that was its last use. */
static bool has_ended(struct ending ending) {
    CUcontext current = NULL;
    if (ending.primary)
        return !primary_is_active(ending.device);
    return driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current != ending.context;
}

static void forget(CUcontext context) {
    context_remove(context);
    capture_forget_context(context);
    driver_memory_forget_context(context);
    kernel_forget_handles();
    observations_forget_context(context);
    release_context(context);
}

CUresult memory_context_ended(struct ending ending, bool certain, CUresult result) {
    if (ending.context) {
        CALL_SCOPE;
        DRIVER_LOCK_SCOPE;
        context_finish_ending(ending.context);
        if (result == CUDA_SUCCESS && (certain || has_ended(ending)))
            forget(ending.context);
    }
    pthread_setcancelstate(ending.cancel_state, NULL);
    return result;
}
