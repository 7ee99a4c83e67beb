/* Memory and events across processes. A runtime handle is the driver's under another name. */
#include "tests/sim/runtime/cudart/api.h"

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer) {
    return WITH_CONTEXT(DRIVER(cuIpcGetMemHandle, (CUipcMemHandle *)handle, (CUdeviceptr)pointer));
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned flags) {
    union {
        cudaIpcMemHandle_t runtime;
        CUipcMemHandle driver;
    } as = {handle};
    return WITH_CONTEXT(DRIVER(cuIpcOpenMemHandle, (CUdeviceptr *)pointer, as.driver, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer) {
    return WITH_CONTEXT(DRIVER(cuIpcCloseMemHandle, (CUdeviceptr)pointer));
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
    return WITH_CONTEXT(DRIVER(cuIpcGetEventHandle, (CUipcEventHandle *)handle, event));
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle) {
    union {
        cudaIpcEventHandle_t runtime;
        CUipcEventHandle driver;
    } as = {handle};
    return WITH_CONTEXT(DRIVER(cuIpcOpenEventHandle, event, as.driver));
}
