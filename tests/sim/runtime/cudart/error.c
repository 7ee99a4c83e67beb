#include "tests/sim/runtime/common/report.h"
#include "tests/sim/runtime/cudart/api.h"

static _Thread_local cudaError_t last_error;

#define DESCRIBE(code, text)                                                                       \
    { code, #code, text }

static const struct description {
    cudaError_t code;
    const char *name, *text;
} descriptions[] = {
    DESCRIBE(cudaSuccess, "no error"),
    DESCRIBE(cudaErrorInvalidValue, "invalid argument"),
    DESCRIBE(cudaErrorMemoryAllocation, "out of memory"),
    DESCRIBE(cudaErrorInitializationError, "initialization error"),
    DESCRIBE(cudaErrorCudartUnloading, "driver shutting down"),
    DESCRIBE(cudaErrorInvalidConfiguration, "invalid launch configuration"),
    DESCRIBE(cudaErrorInvalidMemcpyDirection, "invalid copy direction"),
    DESCRIBE(cudaErrorInsufficientDriver, "the CUDA driver is missing or too old"),
    DESCRIBE(cudaErrorMissingConfiguration, "launch without a configuration"),
    DESCRIBE(cudaErrorInvalidDeviceFunction, "invalid device function"),
    DESCRIBE(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    DESCRIBE(cudaErrorInvalidDevice, "invalid device ordinal"),
    DESCRIBE(cudaErrorInvalidKernelImage, "invalid kernel image"),
    DESCRIBE(cudaErrorDeviceUninitialized, "invalid device context"),
    DESCRIBE(cudaErrorMapBufferObjectFailed, "mapping failed"),
    DESCRIBE(cudaErrorNoKernelImageForDevice, "no kernel image is available"),
    DESCRIBE(cudaErrorPeerAccessUnsupported, "peer access is not supported"),
    DESCRIBE(cudaErrorInvalidPtx, "invalid PTX"),
    DESCRIBE(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    DESCRIBE(cudaErrorIllegalState, "the operation is not allowed in this state"),
    DESCRIBE(cudaErrorSymbolNotFound, "named symbol not found"),
    DESCRIBE(cudaErrorNotReady, "device not ready"),
    DESCRIBE(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    DESCRIBE(cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    DESCRIBE(cudaErrorPeerAccessNotEnabled, "peer access has not been enabled"),
    DESCRIBE(cudaErrorContextIsDestroyed, "context is destroyed"),
    DESCRIBE(cudaErrorAssert, "a kernel's assertion failed"),
    DESCRIBE(cudaErrorHostMemoryAlreadyRegistered, "host memory is already registered"),
    DESCRIBE(cudaErrorHostMemoryNotRegistered, "host memory is not registered"),
    DESCRIBE(cudaErrorMisalignedAddress, "misaligned address"),
    DESCRIBE(cudaErrorLaunchFailure, "a kernel trapped or could not run"),
    DESCRIBE(cudaErrorNotPermitted, "operation not permitted"),
    DESCRIBE(cudaErrorNotSupported, "operation not supported"),
    DESCRIBE(cudaErrorStreamCaptureUnsupported, "operation not permitted during a capture"),
    DESCRIBE(cudaErrorStreamCaptureInvalidated, "an earlier error invalidated the capture"),
    DESCRIBE(cudaErrorStreamCaptureUnjoined, "the capture has work that was not joined"),
    DESCRIBE(cudaErrorStreamCaptureIsolation, "a dependency would cross the capture's boundary"),
    DESCRIBE(cudaErrorStreamCaptureImplicit, "the legacy stream would depend on a capture"),
    DESCRIBE(cudaErrorCapturedEvent, "the event was last recorded in a capture"),
    DESCRIBE(cudaErrorStreamCaptureWrongThread, "the capture was begun by another thread"),
    DESCRIBE(cudaErrorGraphExecUpdateFailure, "the graph cannot be updated"),
    DESCRIBE(cudaErrorUnknown, "unknown error"),
};

static const struct description *description_find(cudaError_t code) {
    static const struct description unlisted = {cudaErrorUnknown, "unrecognized error code",
                                                "unrecognized error code"};
    for (size_t i = 0; i < sizeof descriptions / sizeof *descriptions; i++)
        if (descriptions[i].code == code)
            return &descriptions[i];
    report("error %d has no description", (int)code);
    return &unlisted;
}

cudaError_t api_finish(CUresult status) {
    if (status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY)
        last_error = (cudaError_t)status;
    return (cudaError_t)status;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) {
    return description_find(error)->name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return description_find(error)->text;
}
