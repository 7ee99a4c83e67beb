#include "shim/gpu/spans.h"

static struct span list_at(const void *source, size_t index) {
    return ((const struct span *)source)[index];
}

static struct spans spans_from(const void *source, size_t count,
                               struct span (*at)(const void *, size_t)) {
    return (struct spans){source ? count : 0, at, source};
}

struct spans spans_of_list(const struct span *list, size_t count) {
    return spans_from(list, count, list_at);
}

struct span span_of_rows(CUdeviceptr address, size_t pitch, size_t width, size_t height,
                         enum access access) {
    return (struct span){address, width && height ? (height - 1) * pitch + width : 0, access};
}

/* A copy has two spans: first its source, then its destination. */
static enum access access_of_side(size_t index) {
    return index % 2 ? ACCESS_COPY : ACCESS_READ;
}

struct box {
    CUmemorytype type;
    CUdeviceptr device;
    const void *host;
    size_t x, y, z, pitch, layer_rows;
};

static struct span span_of_box(struct box box, size_t width, size_t height, size_t depth,
                               size_t index) {
    if (box.type == CU_MEMORYTYPE_ARRAY || !height || !depth)
        return (struct span){0};
    /* With unified addressing, the driver goes by the pointer even if the type says host. */
    CUdeviceptr base = box.type == CU_MEMORYTYPE_HOST ? (uintptr_t)box.host : box.device;
    /* An omitted stride means tightly packed, except for the start, which takes it as 0. */
    CUdeviceptr start = base + (box.z * box.layer_rows + box.y) * box.pitch + box.x;
    size_t pitch = box.pitch ? box.pitch : width, rows = box.layer_rows ? box.layer_rows : height;
    return span_of_rows(start, pitch, width, (depth - 1) * rows + height, access_of_side(index));
}

#define BOX(copy, side, layer, rows)                                                               \
    ((struct box){(copy)->side##MemoryType, (copy)->side##Device, (copy)->side##Host,              \
                  (copy)->side##XInBytes, (copy)->side##Y, layer, (copy)->side##Pitch, rows})
#define SPAN_3D(copy, index)                                                                       \
    span_of_box((index) ? BOX(copy, dst, (copy)->dstZ, (copy)->dstHeight)                          \
                        : BOX(copy, src, (copy)->srcZ, (copy)->srcHeight),                         \
                (copy)->WidthInBytes, (copy)->Height, (copy)->Depth, index)

static struct span copy_2d_at(const void *source, size_t index) {
    const CUDA_MEMCPY2D *copy = source;
    return span_of_box(index ? BOX(copy, dst, 0, 0) : BOX(copy, src, 0, 0), copy->WidthInBytes,
                       copy->Height, 1, index);
}

static struct span copy_3d_at(const void *source, size_t index) {
    const CUDA_MEMCPY3D *copy = source;
    return SPAN_3D(copy, index);
}

static struct span copy_3d_peer_at(const void *source, size_t index) {
    const CUDA_MEMCPY3D_PEER *copy = source;
    return SPAN_3D(copy, index);
}

struct spans spans_of_copy_2d(const CUDA_MEMCPY2D *copy) {
    return spans_from(copy, 2, copy_2d_at);
}

struct spans spans_of_copy_3d(const CUDA_MEMCPY3D *copy) {
    return spans_from(copy, 2, copy_3d_at);
}

struct spans spans_of_copy_3d_peer(const CUDA_MEMCPY3D_PEER *copy) {
    return spans_from(copy, 2, copy_3d_peer_at);
}

static struct span batch_at(const void *source, size_t index) {
    const struct copy_batch *batch = source;
    return (struct span){(index % 2 ? batch->to : batch->from)[index / 2], batch->sizes[index / 2],
                         access_of_side(index)};
}

struct spans spans_of_batch(const struct copy_batch *batch, size_t count) {
    return spans_from(batch->to && batch->from && batch->sizes ? batch : NULL, 2 * count, batch_at);
}

static struct span batch_3d_at(const void *source, size_t index) {
    const CUDA_MEMCPY3D_BATCH_OP *copy = (const CUDA_MEMCPY3D_BATCH_OP *)source + index / 2;
    const CUmemcpy3DOperand *side = index % 2 ? &copy->dst : &copy->src;
    const CUmemcpy3DOperand *other = index % 2 ? &copy->src : &copy->dst;
    if (side->type != CU_MEMCPY_OPERAND_TYPE_POINTER)
        return (struct span){0};
    /* Lengths are then in the array's elements, whose size is not given here. */
    if (other->type != CU_MEMCPY_OPERAND_TYPE_POINTER)
        return (struct span){side->op.ptr.ptr, SPAN_TO_END, access_of_side(index)};
    struct box box = {.type = CU_MEMORYTYPE_UNIFIED,
                      .device = side->op.ptr.ptr,
                      .pitch = side->op.ptr.rowLength,
                      .layer_rows = side->op.ptr.layerHeight};
    return span_of_box(box, copy->extent.width, copy->extent.height, copy->extent.depth, index);
}

struct spans spans_of_batch_3d(const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count) {
    return spans_from(copies, 2 * count, batch_3d_at);
}

static struct span fill_node_at(const void *source, size_t index) {
    const CUDA_MEMSET_NODE_PARAMS *fill = (const CUDA_MEMSET_NODE_PARAMS *)source + index;
    return span_of_rows(fill->dst, fill->pitch, fill->width * fill->elementSize, fill->height,
                        ACCESS_FILL);
}

struct spans spans_of_fill_node(const CUDA_MEMSET_NODE_PARAMS *fill) {
    return spans_from(fill, 1, fill_node_at);
}

#define ATOMIC_REDUCTION 8

static struct span stream_operation_at(const void *source, size_t index) {
    const CUstreamBatchMemOpParams *operation = (const CUstreamBatchMemOpParams *)source + index;
    switch ((unsigned)operation->operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
        return (struct span){operation->waitValue.address, 4, ACCESS_READ};
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
        return (struct span){operation->waitValue.address, 8, ACCESS_READ};
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
        return (struct span){operation->writeValue.address, 4, ACCESS_FILL};
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
        return (struct span){operation->writeValue.address, 8, ACCESS_FILL};
    /* CUDA 13.1 added the atomic reduction, so the oldest headers that we build with have no names
     * for it. Its address is the third word, and it is aligned to its operand of 4 or 8 bytes. */
    case ATOMIC_REDUCTION:
        return (struct span){operation->pad[2], 4, ACCESS_FILL};
    default:
        return (struct span){0};
    }
}

struct spans spans_of_stream_operations(const CUstreamBatchMemOpParams *operations, size_t count) {
    return spans_from(operations, count, stream_operation_at);
}

/* The size of the output is only a hint. */
static struct span decompression_at(const void *source, size_t index) {
    const CUmemDecompressParams *operation = (const CUmemDecompressParams *)source + index / 3;
    const struct span spans[] = {{(uintptr_t)operation->src, operation->srcNumBytes, ACCESS_READ},
                                 {(uintptr_t)operation->dst, SPAN_TO_END, ACCESS_COPY},
                                 {(uintptr_t)operation->dstActBytes, 4, ACCESS_FILL}};
    return spans[index % 3];
}

struct spans spans_of_decompressions(const CUmemDecompressParams *operations, size_t count) {
    return spans_from(operations, 3 * count, decompression_at);
}

#define KERNEL_WORK(node, handle)                                                                  \
    ((struct node_work){                                                                           \
        .function = (handle), .parameters = (node)->kernelParams, .extra = (node)->extra})
#define EITHER_HANDLE(node) ((node)->func ? (node)->func : (CUfunction)(node)->kern)

struct node_work work_of_kernel_node(const CUDA_KERNEL_NODE_PARAMS_v2 *node) {
    return node ? KERNEL_WORK(node, EITHER_HANDLE(node)) : (struct node_work){0};
}

struct node_work work_of_kernel_node_v1(const CUDA_KERNEL_NODE_PARAMS_v1 *node) {
    return node ? KERNEL_WORK(node, node->func) : (struct node_work){0};
}

struct node_work work_of_batch_node(const CUDA_BATCH_MEM_OP_NODE_PARAMS *node) {
    return (struct node_work){.spans = spans_of_stream_operations(node ? node->paramArray : NULL,
                                                                  node ? node->count : 0)};
}

static struct span any_fill_node_at(const void *source, size_t index) {
    const CUDA_MEMSET_NODE_PARAMS_v2 *fill = source;
    return fill_node_at(&(CUDA_MEMSET_NODE_PARAMS){fill->dst, fill->pitch, fill->value,
                                                   fill->elementSize, fill->width, fill->height},
                        index);
}

struct node_work work_of_node(const CUgraphNodeParams *node) {
    if (!node)
        return (struct node_work){0};
    switch (node->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return KERNEL_WORK(&node->kernel, EITHER_HANDLE(&node->kernel));
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return (struct node_work){.spans = spans_of_copy_3d(&node->memcpy.copyParams)};
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return (struct node_work){.spans = spans_from(&node->memset, 1, any_fill_node_at)};
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        return (struct node_work){
            .spans = spans_of_stream_operations(node->memOp.paramArray, node->memOp.count)};
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return (struct node_work){.child = node->graph.graph};
    default:
        return (struct node_work){.opaque = node->type >= CU_GRAPH_NODE_TYPE_CONDITIONAL};
    }
}

CUdeviceptr address_of_resource(const CUDA_RESOURCE_DESC *resource) {
    if (resource && resource->resType == CU_RESOURCE_TYPE_LINEAR)
        return resource->res.linear.devPtr;
    return resource && resource->resType == CU_RESOURCE_TYPE_PITCH2D ? resource->res.pitch2D.devPtr
                                                                     : 0;
}

size_t size_of_pitched(size_t width, size_t height) {
    return roundup(width, 512) * height;
}

static size_t channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 1;
    }
}

size_t size_of_array(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    if (!shape || (shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)))
        return 0;
    size_t size = shape->Width * MAX(shape->Height, 1) * MAX(shape->Depth, 1) * shape->NumChannels *
                  channel_bytes(shape->Format);
    return levels > 1 ? size + size / 3 : size;
}

size_t size_of_array_2d(const CUDA_ARRAY_DESCRIPTOR *shape) {
    if (!shape)
        return 0;
    return shape->Width * MAX(shape->Height, 1) * shape->NumChannels * channel_bytes(shape->Format);
}
