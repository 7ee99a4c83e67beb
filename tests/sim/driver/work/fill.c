// Fills.
#include "tests/sim/driver/graph/capture.h"
#include "tests/sim/driver/work/stream.h"
#include "tests/sim/driver/work/transfer.h"

CUresult fill_work(const CUDA_MEMSET_NODE_PARAMS *fill, const struct context *context,
                   struct work *work) {
    VALID(fill);
    unsigned element = fill->elementSize;
    VALID(element == 1 || element == 2 || element == 4);
    VALID(fill->width <= SIZE_MAX / element && fill->dst % element == 0);
    VALID(fill->height <= 1 || fill->pitch % element == 0);
    *work = (struct work){
        .kind = CU_GRAPH_NODE_TYPE_MEMSET,
        .run = transfer_run,
        .transfer = {.to = {.address = fill->dst, .pitch = fill->pitch, .device = context->device},
                     .box = {fill->width * element, fill->height, 1},
                     .value = fill->value,
                     .element_size = element},
    };
    if (!fill->width || !fill->height)
        return CUDA_SUCCESS;
    TRY(side_locate(&work->transfer.to, CU_MEMORYTYPE_DEVICE));
    return side_check(&work->transfer.to, work->transfer.box, ACCESS_WRITE);
}

static CUresult fill_async(CUdeviceptr to, size_t pitch, unsigned value, unsigned element_size,
                           size_t width, size_t height, CUstream handle) {
    CUDA_MEMSET_NODE_PARAMS fill = {to, pitch, value, element_size, width, height};
    struct stream *stream;
    struct work work;
    TRY(stream_find_for_work(handle, &stream));
    TRY(fill_work(&fill, stream->context, &work));
    return width && height ? stream_submit(stream, &work) : CUDA_SUCCESS;
}

// The forms without a stream wait only if they fill host memory.
static CUresult fill(CUdeviceptr to, size_t pitch, unsigned value, unsigned element_size,
                     size_t width, size_t height) {
    struct stream *stream;
    TRY(stream_find_for_work(NULL, &stream));
    TRY(capture_forbid(stream));
    TRY(capture_check_unsafe_call());
    TRY(fill_async(to, pitch, value, element_size, width, height, NULL));
    const struct region *region = region_at(to);
    return region && !region_is_on_device(region) ? stream_wait(stream) : CUDA_SUCCESS;
}

STREAM_API(cuMemsetD8, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (unsigned char, value),
           (size_t, count)) {
    return fill(to, 0, value, sizeof value, count, 1);
}

STREAM_API(cuMemsetD8Async, , _ptsz, 3020, IN_CONTEXT, (CUdeviceptr, to), (unsigned char, value),
           (size_t, count), (CUstream, stream)) {
    return fill_async(to, 0, value, sizeof value, count, 1, stream);
}

STREAM_API(cuMemsetD2D8, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (size_t, pitch),
           (unsigned char, value), (size_t, width), (size_t, height)) {
    return fill(to, pitch, value, sizeof value, width, height);
}

STREAM_API(cuMemsetD2D8Async, , _ptsz, 3020, IN_CONTEXT, (CUdeviceptr, to), (size_t, pitch),
           (unsigned char, value), (size_t, width), (size_t, height), (CUstream, stream)) {
    return fill_async(to, pitch, value, sizeof value, width, height, stream);
}

STREAM_API(cuMemsetD16, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (unsigned short, value),
           (size_t, count)) {
    return fill(to, 0, value, sizeof value, count, 1);
}

STREAM_API(cuMemsetD16Async, , _ptsz, 3020, IN_CONTEXT, (CUdeviceptr, to), (unsigned short, value),
           (size_t, count), (CUstream, stream)) {
    return fill_async(to, 0, value, sizeof value, count, 1, stream);
}

STREAM_API(cuMemsetD2D16, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (size_t, pitch),
           (unsigned short, value), (size_t, width), (size_t, height)) {
    return fill(to, pitch, value, sizeof value, width, height);
}

STREAM_API(cuMemsetD2D16Async, , _ptsz, 3020, IN_CONTEXT, (CUdeviceptr, to), (size_t, pitch),
           (unsigned short, value), (size_t, width), (size_t, height), (CUstream, stream)) {
    return fill_async(to, pitch, value, sizeof value, width, height, stream);
}

STREAM_API(cuMemsetD32, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (unsigned, value),
           (size_t, count)) {
    return fill(to, 0, value, sizeof value, count, 1);
}

STREAM_API(cuMemsetD32Async, , _ptsz, 3020, IN_CONTEXT, (CUdeviceptr, to), (unsigned, value),
           (size_t, count), (CUstream, stream)) {
    return fill_async(to, 0, value, sizeof value, count, 1, stream);
}

STREAM_API(cuMemsetD2D32, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (size_t, pitch),
           (unsigned, value), (size_t, width), (size_t, height)) {
    return fill(to, pitch, value, sizeof value, width, height);
}

STREAM_API(cuMemsetD2D32Async, , _ptsz, 3020, IN_CONTEXT, (CUdeviceptr, to), (size_t, pitch),
           (unsigned, value), (size_t, width), (size_t, height), (CUstream, stream)) {
    return fill_async(to, pitch, value, sizeof value, width, height, stream);
}
