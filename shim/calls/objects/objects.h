/* What preload/entries/objects.def calls: contexts, modules, and objects that hold an address. */
#pragma once

#include "shim/calls/calls.h"

/* So that the keeper does not take this process for one without the preload. */
void memory_context_coming(CUdevice ordinal);
void memory_context_created(CUcontext context, CUdevice device, bool primary);

/* Makes the driver's call, when no release or reset of that context is under way. */
CUresult memory_retain_primary(__typeof__(cuDevicePrimaryCtxRetain) *retain, CUcontext *context,
                               CUdevice ordinal);

/* Around a call that may destroy a context: this one, or unless `device` is negative its primary
 * one. */
struct ending {
    CUcontext context;
    CUdevice device;
    int cancel_state;
};

/* A green context holds its device's primary one. Negative for a bad handle. */
CUdevice memory_green_device(CUgreenCtx green);

struct ending memory_context_ending(CUcontext context, CUdevice device);
CUresult memory_context_ended(struct ending ending, bool certain, CUresult result);

/* `module` is a CUmodule or a CUlibrary. It came from `image`, or else from the file `path`. */
void memory_module_loaded(const void *module, const void *image, const char *path);
void memory_module_unloading(const void *module);

/* A library has a module of its own in each context, which nobody loads. */
void memory_module_derived(CUmodule module, CUlibrary library);
void memory_function_derived(CUfunction function, CUkernel kernel);

/* The address goes into an object that is used later, and the driver may check it now. */
CUresult memory_before_embedding(CUdeviceptr address);
CUresult memory_tensor_map_made(const CUtensorMap *map, CUdeviceptr address);
