/* Versions, devices and peers. A CUdevice is its ordinal. */
#include "tests/sim/runtime/common/release.h"
#include "tests/sim/runtime/cudart/api.h"

cudaError_t cudaRuntimeGetVersion(int *version) {
    if (!version)
        return api_finish(CUDA_ERROR_INVALID_VALUE);
    *version = release.runtime_version;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    if (!version)
        return api_finish(CUDA_ERROR_INVALID_VALUE);
    *version = 0; /* the answer when no driver is installed */
    return driver_load() == CUDA_SUCCESS ? api_finish(DRIVER(cuDriverGetVersion, version))
                                         : cudaSuccess;
}

static CUresult entry_find(const struct driver *table, const char *symbol, void **entry,
                           unsigned version, unsigned long long flags,
                           enum cudaDriverEntryPointQueryResult *result) {
    if (flags == cudaEnableDefault && table == &driver_per_thread)
        flags = cudaEnablePerThreadDefaultStream;
    return driver_look_up(symbol, entry, (int)version, flags,
                          (CUdriverProcAddressQueryResult *)result);
}

STREAM_CALL(cudaGetDriverEntryPoint, _ptsz,
            (const char *symbol, void **entry, unsigned long long flags,
             enum cudaDriverEntryPointQueryResult *result),
            entry_find(table, symbol, entry, release.runtime_version, flags, result))

STREAM_CALL(cudaGetDriverEntryPointByVersion, _ptsz,
            (const char *symbol, void **entry, unsigned version, unsigned long long flags,
             enum cudaDriverEntryPointQueryResult *result),
            entry_find(table, symbol, entry, version, flags, result))

cudaError_t cudaGetDeviceCount(int *count) {
    if (count)
        *count = 0;
    return WITH_DRIVER(DRIVER(cuDeviceGetCount, count));
}

cudaError_t cudaGetDevice(int *device) {
    return api_finish(context_get_device(device));
}

cudaError_t cudaSetDevice(int device) {
    return api_finish(context_set_device(device));
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
    int device = 0;
    return API_AFTER(context_get_device(&device),
                     DRIVER(cuDevicePrimaryCtxSetFlags, device, flags & ~cudaDeviceMapHost));
}

cudaError_t cudaDeviceReset(void) {
    return api_finish(context_reset());
}

cudaError_t cudaDeviceSynchronize(void) {
    return WITH_CONTEXT(DRIVER(cuCtxSynchronize, ));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return WITH_DRIVER(DRIVER(cuDeviceGetAttribute, value, (CUdevice_attribute)attribute, device));
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int length, int device) {
    return WITH_DRIVER(DRIVER(cuDeviceGetPCIBusId, id, length, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return WITH_CONTEXT(DRIVER(cuCtxGetStreamPriorityRange, least, greatest));
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    return WITH_DRIVER(DRIVER(cuDeviceCanAccessPeer, can, device, peer));
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    CUcontext context = NULL;
    CUresult status = context_get_primary(peer, &context);
    return status ? api_finish(status)
                  : WITH_CONTEXT(DRIVER(cuCtxEnablePeerAccess, context, flags));
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
    CUcontext context = NULL;
    CUresult status = context_get_primary(peer, &context);
    return status ? api_finish(status) : WITH_CONTEXT(DRIVER(cuCtxDisablePeerAccess, context));
}
