/* libcublas's handles and their workspaces. */
#include "tests/sim/runtime/cublas/handle.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/sim/runtime/common/context.h"
#include "tests/sim/runtime/common/driver.h"

enum {
    OWN_WORKSPACE_SIZE = 4 << 20,
    WORKSPACE_ALIGNMENT = 256
};

struct handle {
    CUstream stream;
    int math_mode;
    enum pointer_mode pointer_mode;
    bool has_given_workspace;
    void *given_workspace;
    size_t given_size;
    CUdeviceptr own_workspace;
    _Atomic(pid_t) owner_thread;
    CUstream owner_stream;
};

BLAS_CALL(cublasCreate_v2, struct handle **handle) {
    if (!handle)
        return BLAS_INVALID_VALUE;
    if (context_enter() != CUDA_SUCCESS)
        return BLAS_NOT_INITIALIZED;
    *handle = calloc(1, sizeof **handle);
    return *handle ? BLAS_SUCCESS : BLAS_ALLOC_FAILED;
}

BLAS_CALL(cublasDestroy_v2, struct handle *handle) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    if (handle->own_workspace && context_enter() == CUDA_SUCCESS)
        DRIVER(cuMemFree, handle->own_workspace);
    free(handle);
    return BLAS_SUCCESS;
}

#define SETTING(setter, getter, member)                                                            \
    BLAS_CALL(setter, struct handle *handle, __typeof__(handle->member) value) {                   \
        if (!handle)                                                                               \
            return BLAS_NOT_INITIALIZED;                                                           \
        handle->member = value;                                                                    \
        return BLAS_SUCCESS;                                                                       \
    }                                                                                              \
    BLAS_CALL(getter, struct handle *handle, __typeof__(handle->member) *value) {                  \
        if (!handle)                                                                               \
            return BLAS_NOT_INITIALIZED;                                                           \
        if (!value)                                                                                \
            return BLAS_INVALID_VALUE;                                                             \
        *value = handle->member;                                                                   \
        return BLAS_SUCCESS;                                                                       \
    }

SETTING(cublasSetMathMode, cublasGetMathMode, math_mode)
SETTING(cublasSetPointerMode_v2, cublasGetPointerMode_v2, pointer_mode)

BLAS_CALL(cublasGetStream_v2, struct handle *handle, CUstream *stream) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    if (!stream)
        return BLAS_INVALID_VALUE;
    *stream = handle->stream;
    return BLAS_SUCCESS;
}

/* As documented, this also goes back to the handle's own workspace. */
BLAS_CALL(cublasSetStream_v2, struct handle *handle, CUstream stream) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    handle->stream = stream;
    handle->has_given_workspace = false;
    return BLAS_SUCCESS;
}

BLAS_CALL(cublasSetWorkspace_v2, struct handle *handle, void *workspace, size_t size) {
    if (!handle)
        return BLAS_NOT_INITIALIZED;
    if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT)
        return INVALID("%s needs an alignment of %d bytes", __func__, WORKSPACE_ALIGNMENT);
    handle->has_given_workspace = true;
    handle->given_workspace = workspace;
    handle->given_size = size;
    return BLAS_SUCCESS;
}

/* Late, so that a caller who always gives a workspace holds no memory besides its own. Products
 * do without if this fails. The relaxed mode spares the captures of other streams. */
static void own_workspace_allocate(struct handle *handle) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (DRIVER(cuThreadExchangeStreamCaptureMode, &mode) != CUDA_SUCCESS)
        return;
    if (DRIVER(cuMemAlloc, &handle->own_workspace, OWN_WORKSPACE_SIZE) != CUDA_SUCCESS)
        handle->own_workspace = 0;
    DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
}

/* Nothing orders two streams or threads, and a graph may run anywhere. So the handle's own
 * workspace serves only the first stream and thread that ask for it, and no capture. */
static bool own_workspace_is_usable(struct handle *handle) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (context_enter() != CUDA_SUCCESS ||
        DRIVER(cuStreamIsCapturing, handle->stream, &capture) != CUDA_SUCCESS || capture)
        return false;
    pid_t thread = (pid_t)syscall(SYS_gettid), nobody = 0;
    if (atomic_compare_exchange_strong(&handle->owner_thread, &nobody, thread)) {
        handle->owner_stream = handle->stream;
        own_workspace_allocate(handle);
    }
    return handle->owner_thread == thread && handle->owner_stream == handle->stream;
}

struct call handle_call(struct handle *handle, const char *name) {
    struct call call = {name, handle->stream, .pointer_mode = handle->pointer_mode};
    if (handle->has_given_workspace) {
        call.workspace = handle->given_workspace;
        call.workspace_size = handle->given_size;
    } else if (own_workspace_is_usable(handle)) {
        call.workspace = (void *)handle->own_workspace;
        call.workspace_size = OWN_WORKSPACE_SIZE;
    }
    return call;
}

const char *cublasGetStatusString(enum blas_status status);
const char *cublasGetStatusString(enum blas_status status) {
    switch (status) {
    case BLAS_SUCCESS:
        return "success";
    case BLAS_NOT_INITIALIZED:
        return "no handle, or no CUDA context";
    case BLAS_ALLOC_FAILED:
        return "out of memory";
    case BLAS_INVALID_VALUE:
        return "invalid argument";
    case BLAS_EXECUTION_FAILED:
        return "the launch failed";
    case BLAS_NOT_SUPPORTED:
        return "the stand-in cuBLAS does not implement this";
    }
    return "unknown status";
}

const char *cublasGetStatusName(enum blas_status status);
const char *cublasGetStatusName(enum blas_status status) {
    return status == BLAS_SUCCESS ? "CUBLAS_STATUS_SUCCESS" : cublasGetStatusString(status);
}
