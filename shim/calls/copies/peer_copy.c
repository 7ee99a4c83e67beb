/* Copies and fills between GPUs that the hardware does not connect, such as two GeForce cards.
 *
 * The driver takes a plain copy of cuMemAlloc's memory through the host by itself. For VMM memory
 * only the peer copies do, which name a context for each side. All of this runs inside the gate,
 * without the lock. */
#include "shim/calls/copies/copies.h"
#include "shim/sync/lock.h"

#define HOST_SIDE (-1)

struct side {
    CUdevice ordinal; /* or HOST_SIDE, also for an array */
    CUcontext context;
    const struct device *owner; /* if the memory is ours */
    bool is_array, is_pageable;
};

static struct side locate(CUmemorytype type, CUdeviceptr address) {
    struct side side = {.ordinal = HOST_SIDE, .is_array = type == CU_MEMORYTYPE_ARRAY};
    if (type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED)
        return side;
    const struct allocation *allocation = allocation_at(address);
    if (allocation && !page_is_hole(&allocation->pages[page_index(allocation, address)]))
        return (struct side){.ordinal = allocation->device->ordinal,
                             .context = allocation->context,
                             .owner = allocation->device};
    unsigned found = 0;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                        CU_POINTER_ATTRIBUTE_CONTEXT};
    if (driver.cuPointerGetAttributes(LENGTH(attributes), attributes,
                                      (void *[]){&found, &side.ordinal, &side.context}, address) ||
        found != CU_MEMORYTYPE_DEVICE)
        return (struct side){.ordinal = HOST_SIDE, .is_pageable = !found};
    return side;
}

static bool is_closed_to(struct side side, CUdevice ordinal) {
    return side.owner && ordinal != HOST_SIDE && !device_is_open_to(side.owner, ordinal);
}

/* Memory of a pool, or of the program's own VMM calls, belongs to no context. */
static CUcontext context_for(struct side side, CUcontext here, CUdevice ordinal) {
    if (side.context)
        return side.context;
    if (side.ordinal == HOST_SIDE || side.ordinal == ordinal)
        return here;
    const struct device *device = device_find(side.ordinal);
    return device ? device->primary : NULL;
}

/* A copy, and the stream that gets it. */
struct route {
    CUDA_MEMCPY3D_PEER copy;
    CUstream stream; /* or NULL, for a synchronous one */
    bool is_line;
    bool is_from_pageable;
};

/* No call tells which GPU an array is on, and a peer copy does not need to know. */
static bool is_cut_off(struct side side, struct side other, CUdevice ordinal) {
    return is_closed_to(side, ordinal) || is_closed_to(side, other.ordinal) ||
           (side.owner && other.is_array);
}

/* Names the contexts. Returns whether the copy needs them. */
static bool find_route(struct route *route) {
    CUDA_MEMCPY3D_PEER *copy = &route->copy;
    const struct side from = locate(copy->srcMemoryType, copy->srcDevice),
                      to = locate(copy->dstMemoryType, copy->dstDevice);
    CUcontext here = NULL;
    CUdevice ordinal = 0;
    if (driver.cuStreamGetCtx(route->stream ? route->stream : CU_STREAM_LEGACY, &here) ||
        context_device(here, &ordinal))
        return false;
    copy->srcContext = context_for(from, here, ordinal);
    copy->dstContext = context_for(to, here, ordinal);
    /* The linear form has no limit on its size, but takes no host memory. */
    route->is_line &= from.ordinal != HOST_SIDE && to.ordinal != HOST_SIDE;
    route->is_from_pageable = from.is_pageable;
    /* A peer copy cannot be captured. */
    return (is_cut_off(from, to, ordinal) || is_cut_off(to, from, ordinal)) && copy->srcContext &&
           copy->dstContext && (!route->stream || capture_stream_runs(route->stream));
}

static CUresult copy_as_peers(const struct route *route) {
    const CUDA_MEMCPY3D_PEER *copy = &route->copy;
    const CUstream stream = route->stream;
    if (!route->is_line)
        return stream ? driver.cuMemcpy3DPeerAsync(copy, stream) : driver.cuMemcpy3DPeer(copy);
    if (stream)
        return driver.cuMemcpyPeerAsync(copy->dstDevice, copy->dstContext, copy->srcDevice,
                                        copy->srcContext, copy->WidthInBytes, stream);
    return driver.cuMemcpyPeer(copy->dstDevice, copy->dstContext, copy->srcDevice, copy->srcContext,
                               copy->WidthInBytes);
}

static CUresult copy_if_unreachable(CUDA_MEMCPY3D_PEER copy, bool is_line, CUstream stream) {
    CALL_SCOPE;
    struct route route = {.copy = copy, .stream = stream, .is_line = is_line};
    return find_route(&route) ? copy_as_peers(&route) : RESULT_NOT_OURS;
}

#define POINTER(side, address, pitch, rows)                                                        \
    .side##MemoryType = CU_MEMORYTYPE_UNIFIED, .side##Device = (address), .side##Pitch = (pitch),  \
    .side##Height = (rows)

static CUDA_MEMCPY3D_PEER line_of(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return (CUDA_MEMCPY3D_PEER){POINTER(src, from, size, 1), POINTER(dst, to, size, 1),
                                .WidthInBytes = size, .Height = 1, .Depth = 1};
}

CUresult peer_copy_linear(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy_if_unreachable(line_of(to, from, size), true, stream);
}

CUresult peer_copy_to_array(CUarray to, size_t offset, CUdeviceptr from, size_t size) {
    CUDA_MEMCPY3D_PEER copy = line_of(0, from, size);
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
    copy.dstArray = to;
    copy.dstXInBytes = offset;
    return copy_if_unreachable(copy, false, NULL);
}

CUresult peer_copy_from_array(CUdeviceptr to, CUarray from, size_t offset, size_t size) {
    CUDA_MEMCPY3D_PEER copy = line_of(to, 0, size);
    copy.srcMemoryType = CU_MEMORYTYPE_ARRAY;
    copy.srcArray = from;
    copy.srcXInBytes = offset;
    return copy_if_unreachable(copy, false, NULL);
}

#define PLANE(copy, side)                                                                          \
    .side##XInBytes = (copy)->side##XInBytes, .side##Y = (copy)->side##Y,                          \
    .side##MemoryType = (copy)->side##MemoryType, .side##Host = (copy)->side##Host,                \
    .side##Device = (copy)->side##Device, .side##Array = (copy)->side##Array,                      \
    .side##Pitch = (copy)->side##Pitch
#define BOTH_PLANES(copy)                                                                          \
    PLANE(copy, src), PLANE(copy, dst), .WidthInBytes = (copy)->WidthInBytes,                      \
                                        .Height = (copy)->Height

CUresult peer_copy_2d(const CUDA_MEMCPY2D *copy, CUstream stream) {
    return copy_if_unreachable(
        (CUDA_MEMCPY3D_PEER){BOTH_PLANES(copy), .srcHeight = copy->srcY + copy->Height,
                             .dstHeight = copy->dstY + copy->Height, .Depth = 1},
        false, stream);
}

CUresult peer_copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream) {
    return copy_if_unreachable(
        (CUDA_MEMCPY3D_PEER){BOTH_PLANES(copy), .srcZ = copy->srcZ, .dstZ = copy->dstZ,
                             .srcLOD = copy->srcLOD, .dstLOD = copy->dstLOD,
                             .srcHeight = copy->srcHeight, .dstHeight = copy->dstHeight,
                             .Depth = copy->Depth},
        false, stream);
}

/* Describes one copy of a batch. Returns when its source may be read, or 0 if it cannot say. */
typedef CUmemcpySrcAccessOrder batch_reader(const void *batch, size_t index, struct route *route);

/* A peer copy may read pageable memory at once, and reads any other in the stream's order. */
static CUresult copy_in_order(const struct route *route, CUmemcpySrcAccessOrder order) {
    CUresult result = CUDA_SUCCESS;
    if (route->is_from_pageable && order == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
        result = driver.cuStreamSynchronize(route->stream);
    if (result == CUDA_SUCCESS)
        result = copy_as_peers(route);
    if (!route->is_from_pageable && order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL)
        result = driver_finish_stream(route->stream, result);
    return result;
}

/* If one of them needs it, all become peer copies. The driver gets a batch that it will refuse. */
static CUresult copy_batch(batch_reader *describe, const void *batch, size_t count, size_t *failed,
                           CUstream stream) {
    CALL_SCOPE;
    bool is_needed = false;
    for (size_t i = 0; i < count; i++) {
        struct route route = {.stream = stream};
        const CUmemcpySrcAccessOrder order = describe(batch, i, &route);
        if (order < CU_MEMCPY_SRC_ACCESS_ORDER_STREAM || order > CU_MEMCPY_SRC_ACCESS_ORDER_ANY)
            return RESULT_NOT_OURS;
        is_needed = is_needed || find_route(&route);
    }
    if (!is_needed || stream == CU_STREAM_LEGACY)
        return RESULT_NOT_OURS;
    RELAXED_CAPTURE_SCOPE;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) {
        struct route route = {.stream = stream};
        const CUmemcpySrcAccessOrder order = describe(batch, i, &route);
        find_route(&route);
        result = copy_in_order(&route, order);
        if (failed)
            *failed = result ? i : SIZE_MAX;
    }
    return result;
}

static CUmemcpySrcAccessOrder describe_line(const void *batch, size_t index, struct route *route) {
    const struct line_batch *lines = batch;
    route->copy = line_of(lines->to[index], lines->from[index], lines->sizes[index]);
    route->is_line = true;
    size_t run = 0;
    while (run + 1 < lines->run_count && lines->run_starts[run + 1] <= index)
        run++;
    return lines->attributes[run].srcAccessOrder;
}

CUresult peer_copy_lines(struct line_batch lines, size_t count, size_t *failed, CUstream stream) {
    if (!lines.attributes || !lines.run_starts || !lines.run_count || lines.run_count > count ||
        lines.run_starts[0])
        return RESULT_NOT_OURS;
    return copy_batch(describe_line, &lines, count, failed, stream);
}

/* 0 for a packed, planar or compressed format. */
static size_t element_size(const CUmemcpy3DOperand *side) {
    CUDA_ARRAY3D_DESCRIPTOR shape;
    if (side->type == CU_MEMCPY_OPERAND_TYPE_POINTER)
        return 1;
    if (side->type != CU_MEMCPY_OPERAND_TYPE_ARRAY ||
        driver.cuArray3DGetDescriptor(&shape, side->op.array.array) ||
        shape.Format > CU_AD_FORMAT_FLOAT)
        return 0;
    return size_of_array_2d(&(CUDA_ARRAY_DESCRIPTOR){1, 1, shape.Format, shape.NumChannels});
}

/* Either operand, in the members that describe a source. */
static CUDA_MEMCPY3D as_source(const CUmemcpy3DOperand *side, CUextent3D extent, size_t element) {
    if (side->type == CU_MEMCPY_OPERAND_TYPE_ARRAY)
        return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_ARRAY,
                               .srcArray = side->op.array.array,
                               .srcXInBytes = side->op.array.offset.x * element,
                               .srcY = side->op.array.offset.y,
                               .srcZ = side->op.array.offset.z};
    const size_t row = side->op.ptr.rowLength, rows = side->op.ptr.layerHeight;
    return (CUDA_MEMCPY3D){POINTER(src, side->op.ptr.ptr, (row ? row : extent.width) * element,
                                   rows ? rows : extent.height)};
}

#define OPERAND(side, source)                                                                      \
    .side##MemoryType = (source).srcMemoryType, .side##Device = (source).srcDevice,                \
    .side##Array = (source).srcArray, .side##XInBytes = (source).srcXInBytes,                      \
    .side##Y = (source).srcY, .side##Z = (source).srcZ, .side##Pitch = (source).srcPitch,          \
    .side##Height = (source).srcHeight

static CUmemcpySrcAccessOrder describe_box(const void *batch, size_t index, struct route *route) {
    const CUDA_MEMCPY3D_BATCH_OP *box = (const CUDA_MEMCPY3D_BATCH_OP *)batch + index;
    const size_t from_size = element_size(&box->src), to_size = element_size(&box->dst),
                 element = MAX(from_size, to_size);
    const CUextent3D extent = box->extent;
    const CUDA_MEMCPY3D from = as_source(&box->src, extent, element),
                        to = as_source(&box->dst, extent, element);
    route->copy = (CUDA_MEMCPY3D_PEER){OPERAND(src, from), OPERAND(dst, to),
                                       .WidthInBytes = extent.width * element,
                                       .Height = extent.height, .Depth = extent.depth};
    return from_size && to_size && extent.width && extent.height && extent.depth
               ? box->srcAccessOrder
               : 0;
}

CUresult peer_copy_boxes(const CUDA_MEMCPY3D_BATCH_OP *boxes, size_t count, size_t *failed,
                         unsigned long long flags, CUstream stream) {
    return flags ? RESULT_NOT_OURS : copy_batch(describe_box, boxes, count, failed, stream);
}

/* An event belongs to the current context, which has to be that of the earlier stream. */
static CUresult put_behind(CUstream earlier, CUcontext its_context, CUstream later,
                           CUcontext later_context) {
    CONTEXT_SCOPE(pushed, its_context);
    CUevent event = NULL;
    CUresult result = pushed ? pushed : driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS)
        return result;
    if ((result = driver.cuEventRecord(event, earlier)) == CUDA_SUCCESS) {
        CONTEXT_SCOPE(switched, later_context);
        result = switched ? switched : driver.cuStreamWaitEvent(later, event, 0);
    }
    driver.cuEventDestroy(event);
    return result;
}

static CUresult fill_rows(struct fill row, size_t pitch, size_t height, CUstream stream) {
    if (row.width == 1)
        return driver.cuMemsetD2D8Async(row.address, pitch, (unsigned char)row.value, row.count,
                                        height, stream);
    if (row.width == 2)
        return driver.cuMemsetD2D16Async(row.address, pitch, (unsigned short)row.value, row.count,
                                         height, stream);
    return driver.cuMemsetD2D32Async(row.address, pitch, row.value, row.count, height, stream);
}

/* No fill names a context. So the memory's own GPU does it, in the program's order. */
CUresult peer_fill(struct fill row, size_t pitch, size_t height) {
    CALL_SCOPE;
    const struct side to = locate(CU_MEMORYTYPE_DEVICE, row.address);
    CUcontext here = NULL;
    CUdevice ordinal = 0;
    if (driver.cuStreamGetCtx(row.stream, &here) || context_device(here, &ordinal) ||
        !is_closed_to(to, ordinal))
        return RESULT_NOT_OURS;
    const CUcontext there = context_for(to, here, ordinal);
    CONTEXT_SCOPE(pushed, there);
    CUstream stream = NULL;
    if (pushed || driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING))
        return RESULT_NOT_OURS;
    CUresult result = put_behind(row.stream, here, stream, there);
    if (result == CUDA_SUCCESS)
        result = fill_rows(row, pitch, height, stream);
    /* Also after a failure, since a capture cannot end before this stream has joined it again. */
    const CUresult joined = put_behind(stream, there, row.stream, here);
    driver.cuStreamDestroy(stream);
    return result ? result : joined;
}
