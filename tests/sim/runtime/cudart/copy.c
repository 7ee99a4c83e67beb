/* Copies and fills. */
#include <stdbool.h>

#include "tests/sim/runtime/common/report.h"
#include "tests/sim/runtime/cudart/api.h"

#define BAD_DIRECTION ((CUresult)cudaErrorInvalidMemcpyDirection)

/* The stream is NULL for the synchronous calls, and otherwise points at the stream. */
static CUresult copy(const struct driver *table, void *to, const void *from, size_t size,
                     enum cudaMemcpyKind kind, const cudaStream_t *stream) {
#define COPY(name, ...)                                                                            \
    (stream ? DRIVER_IN(table, name##Async, __VA_ARGS__, size, *stream)                            \
            : DRIVER_IN(table, name, __VA_ARGS__, size))
    if (size == 0)
        return CUDA_SUCCESS;
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return COPY(cuMemcpyHtoD, (CUdeviceptr)to, from);
    case cudaMemcpyDeviceToHost:
        return COPY(cuMemcpyDtoH, to, (CUdeviceptr)from);
    case cudaMemcpyDeviceToDevice:
        return COPY(cuMemcpyDtoD, (CUdeviceptr)to, (CUdeviceptr)from);
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
        return COPY(cuMemcpy, (CUdeviceptr)to, (CUdeviceptr)from);
    }
    return BAD_DIRECTION;
#undef COPY
}

STREAM_CALL(cudaMemcpy, _ptds, (void *to, const void *from, size_t size, enum cudaMemcpyKind kind),
            copy(table, to, from, size, kind, NULL))

STREAM_CALL(cudaMemcpyAsync, _ptsz,
            (void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
             cudaStream_t stream),
            copy(table, to, from, size, kind, &stream))

static CUmemorytype side_type(enum cudaMemcpyKind kind, enum cudaMemcpyKind crossing_with_host) {
    if (kind == cudaMemcpyDefault)
        return CU_MEMORYTYPE_UNIFIED;
    bool on_host = kind == cudaMemcpyHostToHost || kind == crossing_with_host;
    return on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

static CUresult copy_rows(const struct driver *table, void *to, size_t to_pitch, const void *from,
                          size_t from_pitch, size_t width, size_t height, enum cudaMemcpyKind kind,
                          const cudaStream_t *stream) {
    if (kind > cudaMemcpyDefault)
        return BAD_DIRECTION;
    if (width == 0 || height == 0)
        return CUDA_SUCCESS;
    CUDA_MEMCPY2D rows = {
        .srcMemoryType = side_type(kind, cudaMemcpyHostToDevice),
        .srcHost = from,
        .srcDevice = (CUdeviceptr)from,
        .srcPitch = from_pitch,
        .dstMemoryType = side_type(kind, cudaMemcpyDeviceToHost),
        .dstHost = to,
        .dstDevice = (CUdeviceptr)to,
        .dstPitch = to_pitch,
        .WidthInBytes = width,
        .Height = height,
    };
    return stream ? DRIVER_IN(table, cuMemcpy2DAsync, &rows, *stream)
                  : DRIVER_IN(table, cuMemcpy2DUnaligned, &rows);
}

STREAM_CALL(cudaMemcpy2D, _ptds,
            (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
             size_t height, enum cudaMemcpyKind kind),
            copy_rows(table, to, to_pitch, from, from_pitch, width, height, kind, NULL))

STREAM_CALL(cudaMemcpy2DAsync, _ptsz,
            (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
             size_t height, enum cudaMemcpyKind kind, cudaStream_t stream),
            copy_rows(table, to, to_pitch, from, from_pitch, width, height, kind, &stream))

static CUresult copy_peer(void *to, int to_device, const void *from, int from_device, size_t size,
                          const cudaStream_t *stream) {
    CUcontext target = NULL, source = NULL;
    TRY(context_get_primary(to_device, &target));
    TRY(context_get_primary(from_device, &source));
    if (size == 0)
        return CUDA_SUCCESS;
    if (!stream)
        return DRIVER(cuMemcpyPeer, (CUdeviceptr)to, target, (CUdeviceptr)from, source, size);
    return DRIVER(cuMemcpyPeerAsync, (CUdeviceptr)to, target, (CUdeviceptr)from, source, size,
                  *stream);
}

cudaError_t cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device,
                           size_t size) {
    return WITH_CONTEXT(copy_peer(to, to_device, from, from_device, size, NULL));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t stream) {
    return WITH_CONTEXT(copy_peer(to, to_device, from, from_device, size, &stream));
}

static CUresult copy_peer_box(const struct driver *table, const struct cudaMemcpy3DPeerParms *box,
                              cudaStream_t stream) {
    if (!box)
        return CUDA_ERROR_INVALID_VALUE;
    if (box->srcArray || box->dstArray) {
        report("cudaMemcpy3DPeerAsync is not implemented for arrays");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    CUDA_MEMCPY3D_PEER peer = {
        .srcXInBytes = box->srcPos.x,
        .srcY = box->srcPos.y,
        .srcZ = box->srcPos.z,
        .srcMemoryType = CU_MEMORYTYPE_DEVICE,
        .srcDevice = (CUdeviceptr)box->srcPtr.ptr,
        .srcPitch = box->srcPtr.pitch,
        .srcHeight = box->srcPtr.ysize,
        .dstXInBytes = box->dstPos.x,
        .dstY = box->dstPos.y,
        .dstZ = box->dstPos.z,
        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
        .dstDevice = (CUdeviceptr)box->dstPtr.ptr,
        .dstPitch = box->dstPtr.pitch,
        .dstHeight = box->dstPtr.ysize,
        .WidthInBytes = box->extent.width,
        .Height = box->extent.height,
        .Depth = box->extent.depth,
    };
    TRY(context_get_primary(box->srcDevice, &peer.srcContext));
    TRY(context_get_primary(box->dstDevice, &peer.dstContext));
    return DRIVER_IN(table, cuMemcpy3DPeerAsync, &peer, stream);
}

STREAM_CALL(cudaMemcpy3DPeerAsync, _ptsz,
            (const struct cudaMemcpy3DPeerParms *box, cudaStream_t stream),
            copy_peer_box(table, box, stream))

STREAM_CALL(cudaMemset, _ptds, (void *to, int value, size_t size),
            size ? DRIVER_IN(table, cuMemsetD8, (CUdeviceptr)to, (unsigned char)value, size)
                 : CUDA_SUCCESS)

STREAM_CALL(cudaMemsetAsync, _ptsz, (void *to, int value, size_t size, cudaStream_t stream),
            size ? DRIVER_IN(table, cuMemsetD8Async, (CUdeviceptr)to, (unsigned char)value, size,
                             stream)
                 : CUDA_SUCCESS)
