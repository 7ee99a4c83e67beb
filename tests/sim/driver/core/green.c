// Green contexts. Each is a reference to the primary context, where its work and memory go.
#include "tests/sim/driver/core/context.h"
#include "tests/sim/driver/work/stream.h"

static char all_processors;

API(cuDeviceGetDevResource, , 12040, AFTER_INIT, (CUdevice, device), (CUdevResource *, resource),
    (CUdevResourceType, type)) {
    TRY(device_check(device));
    VALID(resource && type == CU_DEV_RESOURCE_TYPE_SM);
    *resource = (CUdevResource){.type = type};
    return CUDA_SUCCESS;
}

API(cuDevResourceGenerateDesc, , 12040, AFTER_INIT, (CUdevResourceDesc *, description),
    (CUdevResource *, resources), (unsigned, count)) {
    VALID(description && resources && count == 1 && resources->type == CU_DEV_RESOURCE_TYPE_SM);
    *description = (CUdevResourceDesc)&all_processors;
    return CUDA_SUCCESS;
}

API(cuGreenCtxCreate, , 12040, HEALTHY, (CUgreenCtx *, handle), (CUdevResourceDesc, description),
    (CUdevice, device), (unsigned, flags)) {
    VALID(handle && description == (CUdevResourceDesc)&all_processors);
    VALID(flags == CU_GREEN_CTX_DEFAULT_STREAM);
    TRY(primary_retain(device));
    struct context *green = must_allocate(sizeof *green);
    *green = (struct context){.device = device, .active = true, .is_green = true};
    object_add(&green->object, OBJECT_CONTEXT);
    *handle = (CUgreenCtx)green;
    return CUDA_SUCCESS;
}

static CUresult find_green(CUgreenCtx handle, struct context **green) {
    *green = object_find(handle, OBJECT_CONTEXT);
    return *green && (*green)->is_green ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

API(cuGreenCtxDestroy, , 12040, AFTER_INIT, (CUgreenCtx, handle)) {
    struct context *green;
    TRY(find_green(handle, &green));
    green->active = false;
    object_remove(&green->object);
    return primary_release(green->device);
}

API(cuCtxFromGreenCtx, , 12040, AFTER_INIT, (CUcontext *, context), (CUgreenCtx, handle)) {
    VALID(context);
    struct context *green;
    TRY(find_green(handle, &green));
    *context = (CUcontext)green;
    return CUDA_SUCCESS;
}

API(cuStreamGetGreenCtx, , 12040, HEALTHY, (CUstream, handle), (CUgreenCtx *, green)) {
    VALID(green);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    struct context *top = context_on_top();
    *green = stream->is_legacy && top->is_green ? (CUgreenCtx)top : NULL;
    return CUDA_SUCCESS;
}
