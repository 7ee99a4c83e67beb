/* Copies and fills between GPUs that the hardware does not connect, such as two GeForce cards.
 *
 * The driver takes a plain copy of cuMemAlloc's memory through the host by itself. For VMM memory
 * only the peer copies do, which name a context for each side. All of this runs inside the gate,
 * without the lock. */
#include "shim/calls/copies/copies.h"

#define HOST_SIDE (-1)

struct side {
    CUdevice ordinal; /* or HOST_SIDE, also for an array */
    CUcontext context;
    const struct device *owner; /* if the memory is ours */
};

static struct side locate(CUmemorytype type, CUdeviceptr address) {
    struct side side = {.ordinal = HOST_SIDE};
    if (type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED)
        return side;
    const struct allocation *allocation = allocation_at(address);
    if (allocation && !page_is_hole(&allocation->pages[page_index(allocation, address)]))
        return (struct side){allocation->device->ordinal, allocation->context, allocation->device};
    unsigned found = 0;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                        CU_POINTER_ATTRIBUTE_CONTEXT};
    if (driver.cuPointerGetAttributes(LENGTH(attributes), attributes,
                                      (void *[]){&found, &side.ordinal, &side.context}, address) ||
        found != CU_MEMORYTYPE_DEVICE)
        return (struct side){.ordinal = HOST_SIDE};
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

static CUresult copy_as_peers(const CUDA_MEMCPY3D_PEER *copy, bool is_line, CUstream stream) {
    if (!is_line)
        return stream ? driver.cuMemcpy3DPeerAsync(copy, stream) : driver.cuMemcpy3DPeer(copy);
    if (stream)
        return driver.cuMemcpyPeerAsync(copy->dstDevice, copy->dstContext, copy->srcDevice,
                                        copy->srcContext, copy->WidthInBytes, stream);
    return driver.cuMemcpyPeer(copy->dstDevice, copy->dstContext, copy->srcDevice, copy->srcContext,
                               copy->WidthInBytes);
}

static CUresult copy_if_unreachable(CUDA_MEMCPY3D_PEER copy, bool is_line, CUstream stream) {
    CALL_SCOPE;
    const struct side from = locate(copy.srcMemoryType, copy.srcDevice),
                      to = locate(copy.dstMemoryType, copy.dstDevice);
    CUcontext here = NULL;
    CUdevice ordinal = 0;
    /* A peer copy cannot be captured. */
    if (driver.cuStreamGetCtx(stream ? stream : CU_STREAM_LEGACY, &here) ||
        context_device(here, &ordinal) ||
        !(is_closed_to(from, ordinal) || is_closed_to(from, to.ordinal) ||
          is_closed_to(to, ordinal) || is_closed_to(to, from.ordinal)) ||
        (stream && !capture_stream_runs(stream)))
        return RESULT_NOT_OURS;
    copy.srcContext = context_for(from, here, ordinal);
    copy.dstContext = context_for(to, here, ordinal);
    if (!copy.srcContext || !copy.dstContext)
        return RESULT_NOT_OURS;
    /* The linear form has no limit on its size, but takes no host memory. */
    return copy_as_peers(&copy, is_line && from.ordinal != HOST_SIDE && to.ordinal != HOST_SIDE,
                         stream);
}

CUresult peer_copy_linear(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy_if_unreachable((CUDA_MEMCPY3D_PEER){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                                    .srcDevice = from,
                                                    .srcPitch = size,
                                                    .srcHeight = 1,
                                                    .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                                    .dstDevice = to,
                                                    .dstPitch = size,
                                                    .dstHeight = 1,
                                                    .WidthInBytes = size,
                                                    .Height = 1,
                                                    .Depth = 1},
                               true, stream);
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

/* No fill names a context. So the memory's own GPU does it, in the order of the program's stream.
 */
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
    /* Also after a failure, since a capture cannot end with a stream that has not joined it again.
     */
    const CUresult joined = put_behind(stream, there, row.stream, here);
    driver.cuStreamDestroy(stream);
    return result ? result : joined;
}
