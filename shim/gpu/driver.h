/* The driver calls that weightpool makes itself. They are bound at run time and bypass our hooks.
 */
#pragma once

#include <cuda.h>

#include "shim/base/log.h"
#include "shim/gpu/result.h"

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

/* Makes a context current until the end of the block. Declares `result`, which says if that worked.
 */
#define CONTEXT_SCOPE(result, context)                                                             \
    SCOPED(context_scope_end) const CUresult result = driver.cuCtxPushCurrent(context)

static inline void context_scope_end(const CUresult *pushed) {
    if (*pushed == CUDA_SUCCESS)
        driver.cuCtxPopCurrent(&(CUcontext){0});
}
