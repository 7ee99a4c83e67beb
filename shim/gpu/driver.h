/* The driver calls that weightpool makes itself, which are bound at run time and bypass our hooks,
 * and a GPU's physical memory handles and their mappings.
 *
 * A function that can fail for the program returns a CUresult: the driver's, or one of ours from
 * here. It prints nothing. One whose cause a person has to read returns false, and fills a
 * `struct failure` (base/log.h). Whoever decides to go on with private memory passes either kind to
 * sync/process.h, which says it once and keeps it for `status`. */
#pragma once

#include <cuda.h>

#include "shim/base/log.h"

/* The driver has no such codes, and the program never gets them. */
#define RESULT_DONE ((CUresult)0x7f01)     /* the call has succeeded without the driver */
#define RESULT_NOT_OURS ((CUresult)0x7f02) /* the driver has to answer */
/* A capture, or work that does not end, is in the way. Let go of the lock and try again. */
#define RESULT_BUSY ((CUresult)0x7f03)
/* Another process has yet to seal what this one wants. Let go of the lock and try again. */
#define RESULT_OFFERED ((CUresult)0x7f04)
/* What the program gets when a call is still busy at its deadline. */
#define RESULT_GAVE_UP CUDA_ERROR_NOT_PERMITTED

#define DRIVER_LIBRARY "libcuda.so.1"

/* Every driver from CUDA 11.8 on has these. cuda.h turns each name into its current symbol. */
#define DRIVER_REQUIRED_CALLS(X)                                                                   \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetFlags)                                                                               \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxSynchronize)                                                                            \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamWaitEvent)                                                                           \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamGetCtx)                                                                              \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuEventCreate)                                                                               \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuEventSynchronize)                                                                          \
    X(cuEventDestroy)                                                                              \
    X(cuMemGetInfo)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyDtoDAsync)                                                                           \
    X(cuMemcpyPeer)                                                                                \
    X(cuMemcpyPeerAsync)                                                                           \
    X(cuMemcpy3DPeer)                                                                              \
    X(cuMemcpy3DPeerAsync)                                                                         \
    X(cuArray3DGetDescriptor)                                                                      \
    X(cuMemsetD2D8Async)                                                                           \
    X(cuMemsetD2D16Async)                                                                          \
    X(cuMemsetD2D32Async)                                                                          \
    X(cuMemsetD8Async)                                                                             \
    X(cuPointerGetAttribute)                                                                       \
    X(cuPointerGetAttributes)                                                                      \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleGetGlobal)                                                                           \
    X(cuLaunchKernel)                                                                              \
    X(cuGraphGetNodes)                                                                             \
    X(cuGraphNodeGetType)                                                                          \
    X(cuGraphMemcpyNodeGetParams)                                                                  \
    X(cuGraphMemsetNodeGetParams)                                                                  \
    X(cuGraphChildGraphNodeGetGraph)

/* NULL where the driver is too old. */
#define DRIVER_OPTIONAL_CALLS(X)                                                                   \
    X(cuStreamGetGreenCtx)                                                                         \
    X(cuCtxFromGreenCtx)                                                                           \
    X(cuCtxSetFlags)                                                                               \
    X(cuFuncGetParamInfo)                                                                          \
    X(cuFuncGetName)                                                                               \
    X(cuStreamGetId)                                                                               \
    X(cuFuncGetModule)                                                                             \
    X(cuKernelGetParamInfo)                                                                        \
    X(cuKernelGetName)                                                                             \
    X(cuKernelGetLibrary)                                                                          \
    X(cuGraphKernelNodeGetParams)                                                                  \
    X(cuGraphBatchMemOpNodeGetParams)                                                              \
    X(cuMemPoolGetAttribute)                                                                       \
    X(cuMemPoolSetAttribute)                                                                       \
    X(cuMemPoolTrimTo)                                                                             \
    X(cuDeviceGetMemPool)                                                                          \
    X(cuDeviceGetDefaultMemPool)

#define DRIVER_MEMBER(name) __typeof__(name) *(name);

struct driver {
    DRIVER_REQUIRED_CALLS(DRIVER_MEMBER)
    DRIVER_OPTIONAL_CALLS(DRIVER_MEMBER)
};

extern struct driver driver;

/* Fills `driver`. Returns the first required symbol that is missing, or NULL. The preload passes
 * libc's dlsym, since the name means its hook there. */
const char *driver_bind(void *library, void *(*lookup)(void *library, const char *symbol));

/* The same, into a table of the caller's. */
const char *driver_find(struct driver *calls, void *library,
                        void *(*lookup)(void *library, const char *symbol));

/* "CUDA_ERROR_OUT_OF_MEMORY" */
const char *driver_error_name(CUresult result);

/* fail(), with "cannot `action`: CUDA_ERROR_...". */
bool driver_fail(struct failure *failure, const char *action, CUresult result);

/* Waits for the stream's work. Returns `result` if that is a failure. */
CUresult driver_finish_stream(CUstream stream, CUresult result);

/* Makes a context current until the end of the block. Declares `result`: whether that worked. */
#define CONTEXT_SCOPE(result, context)                                                             \
    SCOPED(context_scope_end) const CUresult result = driver.cuCtxPushCurrent(context)

static inline void context_scope_end(const CUresult *pushed) {
    if (*pushed == CUDA_SUCCESS)
        driver.cuCtxPopCurrent(&(CUcontext){0});
}

#define MAX_DEVICES 64

typedef CUmemGenericAllocationHandle vmm_handle;

struct vmm {
    CUdevice device;
    CUmemAllocationProp properties;
    size_t granularity;
    _Atomic uint64_t peers; /* a bit for each other device that new mappings are opened to */
};

/* Asks the driver what the device supports. Attributes can lie, so follow it with vmm_probe(). */
bool vmm_init(struct vmm *vmm, CUdevice device, struct failure *failure);

/* Really creates, exports, imports and maps a granule read-only at `address`, which is reserved and
 * unmapped. A full card passes, since that says nothing about support. */
bool vmm_probe(struct vmm *vmm, CUdeviceptr address, struct failure *failure);

CUresult vmm_create(const struct vmm *vmm, size_t size, vmm_handle *handle);

/* Pinned host memory, which is mapped like any other and cannot be exported. */
CUresult vmm_create_on_host(const struct vmm *vmm, size_t size, vmm_handle *handle);

/* The same, fit for export. Fewer drivers and hosts have that. */
CUresult vmm_create_exportable_on_host(const struct vmm *vmm, size_t size, vmm_handle *handle);

/* The descriptor is close-on-exec, and the caller's to close. */
CUresult vmm_export(vmm_handle handle, int *descriptor);

/* Leaves the descriptor open. */
CUresult vmm_import(int descriptor, vmm_handle *handle);

/* Maps a whole handle and sets its access. On failure nothing is mapped. */
CUresult vmm_map(const struct vmm *vmm, CUdeviceptr address, size_t size, vmm_handle handle,
                 bool writable);

/* Unmaps whole, adjacent mappings. */
CUresult vmm_unmap(CUdeviceptr address, size_t size);

/* Sets one device's access to whole, adjacent mappings. */
CUresult vmm_grant(CUdevice device, CUdeviceptr address, size_t size, CUmemAccess_flags flags);

/* The same for the device and its peers. */
CUresult vmm_protect(const struct vmm *vmm, CUdeviceptr address, size_t size, bool writable);
