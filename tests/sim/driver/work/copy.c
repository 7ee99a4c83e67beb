// Single copies, in every form.
#include "tests/sim/driver/work/copy.h"

#include "tests/sim/driver/graph/capture.h"
#include "tests/sim/driver/work/array.h"
#include "tests/sim/driver/work/stream.h"
#include "tests/sim/driver/work/transfer.h"

#define HOST CU_MEMORYTYPE_HOST
#define DEVICE CU_MEMORYTYPE_DEVICE
#define ARRAY CU_MEMORYTYPE_ARRAY
#define UNIFIED CU_MEMORYTYPE_UNIFIED

enum {
    STAGED_TAIL = 256 << 10
};

#define OPERAND_ADDRESS(shape, side)                                                               \
    ((shape)->side##MemoryType == HOST    ? (uintptr_t)(shape)->side##Host                         \
     : (shape)->side##MemoryType == ARRAY ? (uintptr_t)(shape)->side##Array                        \
                                          : (shape)->side##Device)
#define OPERAND_2D(shape, side)                                                                    \
    .type = (shape)->side##MemoryType, .address = OPERAND_ADDRESS(shape, side),                    \
    .x = (shape)->side##XInBytes, .y = (shape)->side##Y, .pitch = (shape)->side##Pitch
#define OPERAND_3D(shape, side)                                                                    \
    OPERAND_2D(shape, side), .z = (shape)->side##Z, .height = (shape)->side##Height

static CUresult resolve(struct operand operand, struct box box, const struct context *context,
                        enum access wanted, struct side *side) {
    VALID(operand.type >= HOST && operand.type <= UNIFIED);
    if (operand.type == ARRAY) {
        FIND(array, array, (void *)operand.address, OBJECT_ARRAY);
        operand.type = DEVICE;
        operand.address = array->address;
        operand.pitch = array->pitch;
        operand.height = array->height;
    }
    struct context *named = NULL;
    if (operand.context)
        TRY(context_find(operand.context, &named));
    size_t slice_pitch = operand.pitch * operand.height;
    *side = (struct side){
        .address =
            operand.address + operand.z * slice_pitch + operand.y * operand.pitch + operand.x,
        .pitch = operand.pitch,
        .slice_pitch = slice_pitch,
        .device = (named ? named : context)->device,
    };
    if (box_size(box) == 0)
        return CUDA_SUCCESS;
    TRY(side_locate(side, operand.type));
    return side_check(side, box, wanted);
}

// Either GPU may carry out a plain copy between two, so the other side's needs access as well.
// Host-backed memory is on no GPU.
static void expose(struct side *side, const struct side *other) {
    const struct region *own = region_at(side->address), *theirs = region_at(other->address);
    if (!own || !theirs || !own->block || !theirs->block || theirs->block->host_place)
        return;
    if (own->block->host_place || side->device == own->device)
        side->device = theirs->device;
}

static CUresult request_work(const struct request *request, const struct context *context,
                             struct work *work) {
    *work = (struct work){
        .kind = CU_GRAPH_NODE_TYPE_MEMCPY, .run = transfer_run, .transfer.box = request->box};
    TRY(resolve(request->from, request->box, context, ACCESS_READ, &work->transfer.from));
    TRY(resolve(request->to, request->box, context, ACCESS_WRITE, &work->transfer.to));
    if (!request->from.context && !request->to.context) {
        expose(&work->transfer.from, &work->transfer.to);
        expose(&work->transfer.to, &work->transfer.from);
    }
    return CUDA_SUCCESS;
}

#define SHAPE_SET(shape, side, operand)                                                            \
    do {                                                                                           \
        (shape).side##MemoryType = (operand).type;                                                 \
        (shape).side##XInBytes = (operand).x;                                                      \
        (shape).side##Y = (operand).y;                                                             \
        (shape).side##Z = (operand).z;                                                             \
        (shape).side##Pitch = (operand).pitch;                                                     \
        (shape).side##Height = (operand).height;                                                   \
        if ((operand).type == HOST)                                                                \
            (shape).side##Host = (void *)(operand).address;                                        \
        else if ((operand).type == ARRAY)                                                          \
            (shape).side##Array = (CUarray)(operand).address;                                      \
        else                                                                                       \
            (shape).side##Device = (operand).address;                                              \
    } while (0)

// A node keeps the request, to say it back as it was given.
static void keep_request(struct work *work, const struct request *request) {
    work->data_size = sizeof *request;
    work->data = must_copy(request, sizeof *request);
}

CUDA_MEMCPY3D copy_shape(const struct work *work) {
    const struct request *request = work->data;
    CUDA_MEMCPY3D shape = {.WidthInBytes = request->box.width,
                           .Height = request->box.height,
                           .Depth = request->box.depth};
    SHAPE_SET(shape, src, request->from);
    SHAPE_SET(shape, dst, request->to);
    return shape;
}

static struct request request_3d(const CUDA_MEMCPY3D *shape) {
    return (struct request){{OPERAND_3D(shape, dst)},
                            {OPERAND_3D(shape, src)},
                            {shape->WidthInBytes, shape->Height, shape->Depth}};
}

CUresult copy_work(const CUDA_MEMCPY3D *shape, const struct context *context, struct work *work) {
    VALID(shape);
    struct request request = request_3d(shape);
    TRY(request_work(&request, context, work));
    keep_request(work, &request);
    return CUDA_SUCCESS;
}

// The source is read before the call returns, and the data arrives later. Of a long run only the
// tail is held back, which shows a missing wait as well and saves copying twice.
static CUresult stage(struct stream *stream, struct work *work, bool may_wait) {
    struct box *box = &work->transfer.box;
    if (may_wait && box->width > STAGED_TAIL && box->height * box->depth == 1) {
        struct work head = *work;
        head.transfer.box.width -= STAGED_TAIL;
        TRY(queue_add(stream, &head));
        TRY(stream_wait(stream));
        work->transfer.from.address += head.transfer.box.width;
        work->transfer.to.address += head.transfer.box.width;
        box->width = STAGED_TAIL;
    }
    work->data_size = box_size(*box);
    work->data = malloc(work->data_size);
    if (!work->data)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct side staged = {.address = (uintptr_t)work->data,
                          .pitch = box->width,
                          .slice_pitch = box->width * box->height};
    box_copy(&staged, &work->transfer.from, *box);
    work->transfer.from = staged;
    return queue_add(stream, work);
}

CUresult copy(struct request request, CUstream handle, enum manner manner) {
    struct stream *stream;
    struct work work;
    TRY(stream_find_for_work(handle, &stream));
    if (manner == SYNCHRONOUS) {
        TRY(capture_forbid(stream));
        TRY(capture_check_unsafe_call());
    }
    TRY(request_work(&request, stream->context, &work));
    if (box_size(request.box) == 0)
        return CUDA_SUCCESS;
    if (stream->capture) {
        if (request.from.context || request.to.context)
            return capture_forbid(stream);
        keep_request(&work, &request);
        return stream_submit(stream, &work);
    }

    bool from_host = work.transfer.from.place != SIDE_DEVICE;
    bool to_host = work.transfer.to.place != SIDE_DEVICE;
    bool pageable = work.transfer.from.place == SIDE_PAGEABLE && manner != SOURCE_READ_LATE;
    if (from_host && !to_host && (pageable || manner == SOURCE_READ_NOW)) {
        if (manner == SYNCHRONOUS)
            TRY(stream_wait(stream));
        return stage(stream, &work, manner == SYNCHRONOUS || !queue_may_block());
    }
    TRY(queue_add(stream, &work));
    bool waits = manner == SOURCE_READ_NOW || (from_host && to_host && pageable) ||
                 (manner == SYNCHRONOUS && (from_host || to_host));
    return waits ? stream_wait(stream) : CUDA_SUCCESS;
}

static struct request line(CUmemorytype to_type, CUdeviceptr to, CUmemorytype from_type,
                           CUdeviceptr from, size_t size) {
    return (struct request){
        {.type = to_type, .address = to}, {.type = from_type, .address = from}, {size, 1, 1}};
}

static CUresult copy_peer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                          CUcontext from_context, size_t size, CUstream stream,
                          enum manner manner) {
    struct request request = line(DEVICE, to, DEVICE, from, size);
    request.to.context = to_context;
    request.from.context = from_context;
    return copy(request, stream, manner);
}

static CUresult copy_2d(const CUDA_MEMCPY2D *shape, CUstream stream, enum manner manner) {
    VALID(shape);
    struct request request = {{OPERAND_2D(shape, dst)},
                              {OPERAND_2D(shape, src)},
                              {shape->WidthInBytes, shape->Height, 1}};
    return copy(request, stream, manner);
}

static CUresult copy_3d(const CUDA_MEMCPY3D *shape, CUstream stream, enum manner manner) {
    VALID(shape);
    return copy(request_3d(shape), stream, manner);
}

static CUresult copy_3d_peer(const CUDA_MEMCPY3D_PEER *shape, CUstream stream, enum manner manner) {
    VALID(shape);
    struct request request = {{OPERAND_3D(shape, dst), .context = shape->dstContext},
                              {OPERAND_3D(shape, src), .context = shape->srcContext},
                              {shape->WidthInBytes, shape->Height, shape->Depth}};
    return copy(request, stream, manner);
}

static struct request at_offsets(struct request request, size_t to_offset, size_t from_offset) {
    request.to.x = to_offset;
    request.from.x = from_offset;
    return request;
}

STREAM_API(cuMemcpy, , _ptds, 4000, IN_CONTEXT, (CUdeviceptr, to), (CUdeviceptr, from),
           (size_t, size)) {
    return copy(line(UNIFIED, to, UNIFIED, from, size), NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpyAsync, , _ptsz, 4000, IN_CONTEXT, (CUdeviceptr, to), (CUdeviceptr, from),
           (size_t, size), (CUstream, stream)) {
    return copy(line(UNIFIED, to, UNIFIED, from, size), stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpyHtoD, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (const void *, from),
           (size_t, size)) {
    return copy(line(DEVICE, to, HOST, (uintptr_t)from, size), NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpyHtoDAsync, _v2, _ptsz, 3020, IN_CONTEXT, (CUdeviceptr, to), (const void *, from),
           (size_t, size), (CUstream, stream)) {
    return copy(line(DEVICE, to, HOST, (uintptr_t)from, size), stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpyDtoH, _v2, _ptds, 3020, IN_CONTEXT, (void *, to), (CUdeviceptr, from),
           (size_t, size)) {
    return copy(line(HOST, (uintptr_t)to, DEVICE, from, size), NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpyDtoHAsync, _v2, _ptsz, 3020, IN_CONTEXT, (void *, to), (CUdeviceptr, from),
           (size_t, size), (CUstream, stream)) {
    return copy(line(HOST, (uintptr_t)to, DEVICE, from, size), stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpyDtoD, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (CUdeviceptr, from),
           (size_t, size)) {
    return copy(line(DEVICE, to, DEVICE, from, size), NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpyDtoDAsync, _v2, _ptsz, 3020, IN_CONTEXT, (CUdeviceptr, to), (CUdeviceptr, from),
           (size_t, size), (CUstream, stream)) {
    return copy(line(DEVICE, to, DEVICE, from, size), stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpyPeer, , _ptds, 4000, IN_CONTEXT, (CUdeviceptr, to), (CUcontext, to_context),
           (CUdeviceptr, from), (CUcontext, from_context), (size_t, size)) {
    return copy_peer(to, to_context, from, from_context, size, NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpyPeerAsync, , _ptsz, 4000, IN_CONTEXT, (CUdeviceptr, to), (CUcontext, to_context),
           (CUdeviceptr, from), (CUcontext, from_context), (size_t, size), (CUstream, stream)) {
    return copy_peer(to, to_context, from, from_context, size, stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpy2D, _v2, _ptds, 3020, IN_CONTEXT, (const CUDA_MEMCPY2D *, shape)) {
    return copy_2d(shape, NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpy2DAsync, _v2, _ptsz, 3020, IN_CONTEXT, (const CUDA_MEMCPY2D *, shape),
           (CUstream, stream)) {
    return copy_2d(shape, stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpy2DUnaligned, _v2, _ptds, 3020, IN_CONTEXT, (const CUDA_MEMCPY2D *, shape)) {
    return copy_2d(shape, NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpy3D, _v2, _ptds, 3020, IN_CONTEXT, (const CUDA_MEMCPY3D *, shape)) {
    return copy_3d(shape, NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpy3DAsync, _v2, _ptsz, 3020, IN_CONTEXT, (const CUDA_MEMCPY3D *, shape),
           (CUstream, stream)) {
    return copy_3d(shape, stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpy3DPeer, , _ptds, 4000, IN_CONTEXT, (const CUDA_MEMCPY3D_PEER *, shape)) {
    return copy_3d_peer(shape, NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpy3DPeerAsync, , _ptsz, 4000, IN_CONTEXT, (const CUDA_MEMCPY3D_PEER *, shape),
           (CUstream, stream)) {
    return copy_3d_peer(shape, stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpyHtoA, _v2, _ptds, 3020, IN_CONTEXT, (CUarray, to), (size_t, offset),
           (const void *, from), (size_t, size)) {
    return copy(at_offsets(line(ARRAY, (uintptr_t)to, HOST, (uintptr_t)from, size), offset, 0),
                NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpyHtoAAsync, _v2, _ptsz, 3020, IN_CONTEXT, (CUarray, to), (size_t, offset),
           (const void *, from), (size_t, size), (CUstream, stream)) {
    return copy(at_offsets(line(ARRAY, (uintptr_t)to, HOST, (uintptr_t)from, size), offset, 0),
                stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpyAtoH, _v2, _ptds, 3020, IN_CONTEXT, (void *, to), (CUarray, from),
           (size_t, offset), (size_t, size)) {
    return copy(at_offsets(line(HOST, (uintptr_t)to, ARRAY, (uintptr_t)from, size), 0, offset),
                NULL, SYNCHRONOUS);
}

STREAM_API(cuMemcpyAtoHAsync, _v2, _ptsz, 3020, IN_CONTEXT, (void *, to), (CUarray, from),
           (size_t, offset), (size_t, size), (CUstream, stream)) {
    return copy(at_offsets(line(HOST, (uintptr_t)to, ARRAY, (uintptr_t)from, size), 0, offset),
                stream, ASYNCHRONOUS);
}

STREAM_API(cuMemcpyDtoA, _v2, _ptds, 3020, IN_CONTEXT, (CUarray, to), (size_t, offset),
           (CUdeviceptr, from), (size_t, size)) {
    return copy(at_offsets(line(ARRAY, (uintptr_t)to, DEVICE, from, size), offset, 0), NULL,
                SYNCHRONOUS);
}

STREAM_API(cuMemcpyAtoD, _v2, _ptds, 3020, IN_CONTEXT, (CUdeviceptr, to), (CUarray, from),
           (size_t, offset), (size_t, size)) {
    return copy(at_offsets(line(DEVICE, to, ARRAY, (uintptr_t)from, size), 0, offset), NULL,
                SYNCHRONOUS);
}
