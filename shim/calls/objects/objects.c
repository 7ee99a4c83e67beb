/* Contexts and modules come and go. The driver frees cuMemAlloc's memory with its context, but not
 * VMM's, and the guard needs to know which module a kernel is from. Textures, tensor maps and graph
 * nodes keep an address for later. */
#include "shim/calls/objects/objects.h"

#include <pthread.h>
#include <stdlib.h>

#include "shim/arbiter/lock.h"
#include "shim/calls/memory/memory.h"
#include "shim/client/client.h"
#include "shim/guard/kernel.h"
#include "shim/guard/observe.h"
#include "shim/load/partial_page.h"
#include "shim/space/exposed.h"
#include "shim/space/release.h"
#include "shim/sync/drain.h"

/* Only its state tells whether a release has ended a primary context, so no other thread may bring
 * it back before we have looked. */
static pthread_mutex_t *mutex_of_primary(CUdevice ordinal) {
    static pthread_mutex_t mutexes[MAX_DEVICES];
    return &mutexes[(unsigned)ordinal % MAX_DEVICES];
}

CUresult memory_retain_primary(__typeof__(cuDevicePrimaryCtxRetain) *retain, CUcontext *context,
                               CUdevice ordinal) {
    CALL_SCOPE;
    MUTEX_SCOPE(mutex_of_primary(ordinal));
    return retain(context, ordinal);
}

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
    struct ending ending = {.context = context, .device = device};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &ending.cancel_state);
    CALL_SCOPE;
    if (device >= 0)
        pthread_mutex_lock(mutex_of_primary(device));
    LOCK_SCOPE;
    if (device >= 0)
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
    if (ending.device >= 0)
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
    if (ending.device >= 0)
        pthread_mutex_unlock(mutex_of_primary(ending.device));
    pthread_setcancelstate(ending.cancel_state, NULL);
    return result;
}

void memory_module_loaded(const void *module, const void *image, const char *path) {
    CALL_SCOPE;
    if (!process.sharing || !settings.guard || !module || (!image && !path))
        return;
    const struct digest digest = image ? module_digest_image(image) : module_digest_file(path);
    LOCK_SCOPE;
    module_note(module, digest);
}

void memory_module_derived(CUmodule module, CUlibrary library) {
    CALL_SCOPE;
    if (!process.sharing || !settings.guard || !module)
        return;
    LOCK_SCOPE;
    module_note(module, module_digest(library));
}

/* Some programs ask before each launch, so a function that has been launched costs a look-up. */
void memory_function_derived(CUfunction function, CUkernel kernel) {
    CUmodule module = NULL;
    CUlibrary library = NULL;
    if (!handle_map_get(&kernels_by_handle, function) && driver.cuKernelGetLibrary &&
        driver.cuFuncGetModule && driver.cuKernelGetLibrary(&library, kernel) == CUDA_SUCCESS &&
        driver.cuFuncGetModule(&module, function) == CUDA_SUCCESS)
        memory_module_derived(module, library);
}

void memory_module_unloading(const void *module) {
    CALL_SCOPE;
    LOCK_SCOPE;
    if (module)
        module_note(module, (struct digest){0});
    kernel_forget_handles();
}

static CUresult realise_allocation(void *argument, struct terms terms) {
    struct allocation *allocation = allocation_at(*(CUdeviceptr *)argument);
    return allocation ? partial_pages_realise_all(allocation, terms) : CUDA_SUCCESS;
}

CUresult memory_before_embedding(CUdeviceptr address) {
    const struct allocation *allocation = allocation_at(address);
    if (!allocation || !allocation->absent_pages)
        return CUDA_SUCCESS;
    return slow_path(NULL, realise_allocation, &address);
}

CUresult memory_tensor_map_made(const CUtensorMap *map, CUdeviceptr address) {
    return !arena_contains(address) || tensor_map_note(map, address) ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_OUT_OF_MEMORY;
}
