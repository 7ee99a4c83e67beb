// Linked with the simulator's objects, this makes a driver with two oddities. It looks up its own
// calls while it starts, and it has calls that are newer than the headers.
#include "tests/sim/driver/core/api.h"
#include "tests/sim/driver/core/object.h"

#include "preload/newer_calls.h"

#include <dlfcn.h>
#include <stdlib.h>

bool __real_host_open(void);
bool __wrap_host_open(void);

static void call_oneself(void) {
    void *const handles[] = {dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), RTLD_DEFAULT};
    for (size_t i = 0; i < COUNT_OF(handles); i++) {
        PFN_cuGetProcAddress_v11030 resolve = dlsym(handles[i], "cuGetProcAddress");
        void *found = NULL;
        if (!dlsym(handles[i], "cuInit") || !resolve ||
            resolve("cuMemAlloc", &found, 11030, 0) != CUDA_SUCCESS || !found)
            abort();
    }
}

__attribute__((constructor)) static void look_up_while_loading(void) {
    call_oneself();
}

// cuInit calls it.
bool __wrap_host_open(void) {
    call_oneself();
    return __real_host_open();
}

STREAM_API(cuStreamBeginRecaptureToGraph, , _ptsz, 13030, ANYTIME, (CUstream, stream),
           (CUstreamCaptureMode, mode), (CUgraph, graph), (CUgraphRecaptureCallback, on_mismatch),
           (void *, data)) {
    return cuStreamBeginCaptureToGraph(stream, graph, NULL, NULL, 0, mode);
}

STREAM_API(cuMemcpyWithAttributesAsync, , _ptsz, 13020, ANYTIME, (CUdeviceptr, to),
           (CUdeviceptr, from), (size_t, size), (CUmemcpyAttributes *, attributes),
           (CUstream, stream)) {
    return cuMemcpyAsync(to, from, size, stream);
}

STREAM_API(cuMemcpy3DWithAttributesAsync, , _ptsz, 13020, ANYTIME, (CUDA_MEMCPY3D_BATCH_OP *, copy),
           (unsigned long long, flags), (CUstream, stream)) {
    return cuMemcpy3DBatchAsync_v2(1, copy, flags, stream);
}

// What these do is beyond the simulator. The tests look at what the preload does before them.

STREAM_API(cuStreamBeginCaptureToCig, , _ptsz, 13010, HEALTHY, (CUstream, stream),
           (struct CUstreamCigCaptureParams_st *, target)) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

STREAM_API(cuFabricCpyBatchAsync, , _ptsz, 13050, HEALTHY, (size_t, count),
           (struct CUDA_FABRIC_COPY_BATCH_OP_st *, copies), (unsigned long long, flags),
           (CUstream, stream)) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

API(cuMulticastBindAddr, _v2, 13010, HEALTHY, (CUmemGenericAllocationHandle, group),
    (CUdevice, device), (size_t, offset), (CUdeviceptr, address), (size_t, size),
    (unsigned long long, flags)) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

API(cuLogicalEndpointBindAddr, , 13030, HEALTHY, (cuuint32_t, endpoint), (CUdevice, device),
    (cuuint64_t, offset), (void *, address), (cuuint64_t, size), (unsigned long long, flags)) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

// These two tell whether they were given a handle of the driver.
static CUresult refuse_handle(CUmemGenericAllocationHandle handle) {
    return object_find((void *)handle, OBJECT_HANDLE) ? CUDA_ERROR_NOT_SUPPORTED
                                                      : CUDA_ERROR_INVALID_HANDLE;
}

API(cuMulticastBindMem, _v2, 13010, HEALTHY, (CUmemGenericAllocationHandle, group),
    (CUdevice, device), (size_t, offset), (CUmemGenericAllocationHandle, handle),
    (size_t, handle_offset), (size_t, size), (unsigned long long, flags)) {
    return refuse_handle(handle);
}

API(cuLogicalEndpointBindMem, , 13030, HEALTHY, (cuuint32_t, endpoint), (CUdevice, device),
    (cuuint64_t, offset), (CUmemGenericAllocationHandle, handle), (cuuint64_t, handle_offset),
    (cuuint64_t, size), (unsigned long long, flags)) {
    return refuse_handle(handle);
}
