// Batches of copies.
#include "tests/sim/driver/graph/capture.h"
#include "tests/sim/driver/work/array.h"
#include "tests/sim/driver/work/copy.h"
#include "tests/sim/driver/work/stream.h"

static CUresult batch_begin(CUstream handle, size_t *failed) {
    *failed = SIZE_MAX;
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    VALID(!stream->is_legacy); // as cuda.h says
    return capture_forbid(stream);
}

static CUresult batch_copy(struct request request, CUmemcpySrcAccessOrder order, CUstream stream) {
    VALID(order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY);
    bool now = order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
    return copy(request, stream, now ? SOURCE_READ_NOW : SOURCE_READ_LATE);
}

STREAM_API(cuMemcpyBatchAsync, , _ptsz, 12080, IN_CONTEXT, (CUdeviceptr *, to),
           (CUdeviceptr *, from), (size_t *, sizes), (size_t, count),
           (CUmemcpyAttributes *, attributes), (size_t *, starts), (size_t, attribute_count),
           (size_t *, failed), (CUstream, stream)) {
    size_t ignored;
    failed = failed ? failed : &ignored;
    TRY(batch_begin(stream, failed));
    VALID(to && from && sizes && count && attributes && starts);
    VALID(attribute_count && attribute_count <= count && starts[0] == 0);
    for (size_t i = 0, run = 0; i < count; i++) {
        if (run + 1 < attribute_count && starts[run + 1] <= i)
            run++;
        struct request request = {{.type = CU_MEMORYTYPE_UNIFIED, .address = to[i]},
                                  {.type = CU_MEMORYTYPE_UNIFIED, .address = from[i]},
                                  {sizes[i], 1, 1}};
        *failed = i;
        TRY(batch_copy(request, attributes[run].srcAccessOrder, stream));
    }
    *failed = SIZE_MAX;
    return CUDA_SUCCESS;
}

STREAM_API(cuMemcpyBatchAsync, _v2, _ptsz, 13000, IN_CONTEXT, (CUdeviceptr *, to),
           (CUdeviceptr *, from), (size_t *, sizes), (size_t, count),
           (CUmemcpyAttributes *, attributes), (size_t *, starts), (size_t, attribute_count),
           (CUstream, stream)) {
    return do_cuMemcpyBatchAsync(to, from, sizes, count, attributes, starts, attribute_count, NULL,
                                 stream);
}

static const struct array *array_of(const CUmemcpy3DOperand *given) {
    bool is_array = given->type == CU_MEMCPY_OPERAND_TYPE_ARRAY;
    return is_array ? object_find(given->op.array.array, OBJECT_ARRAY) : NULL;
}

static CUresult operand_from(const CUmemcpy3DOperand *given, CUextent3D extent, size_t element,
                             struct operand *operand) {
    if (given->type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {
        CUoffset3D offset = given->op.array.offset;
        *operand = (struct operand){.type = CU_MEMORYTYPE_ARRAY,
                                    .address = (uintptr_t)given->op.array.array,
                                    .x = offset.x * element,
                                    .y = offset.y,
                                    .z = offset.z};
        return CUDA_SUCCESS;
    }
    VALID(given->type == CU_MEMCPY_OPERAND_TYPE_POINTER);
    size_t row = given->op.ptr.rowLength, layer = given->op.ptr.layerHeight;
    *operand = (struct operand){.type = CU_MEMORYTYPE_UNIFIED,
                                .address = given->op.ptr.ptr,
                                .pitch = (row ? row : extent.width) * element,
                                .height = layer ? layer : extent.height};
    return CUDA_SUCCESS;
}

STREAM_API(cuMemcpy3DBatchAsync, , _ptsz, 12080, IN_CONTEXT, (size_t, count),
           (CUDA_MEMCPY3D_BATCH_OP *, copies), (size_t *, failed), (unsigned long long, flags),
           (CUstream, stream)) {
    size_t ignored;
    failed = failed ? failed : &ignored;
    TRY(batch_begin(stream, failed));
    VALID(count && copies && flags == 0);
    for (size_t i = 0; i < count; i++) {
        const CUDA_MEMCPY3D_BATCH_OP *one = &copies[i];
        const struct array *array = array_of(array_of(&one->src) ? &one->src : &one->dst);
        size_t element = array ? array->element_size : 1;
        struct request request = {
            .box = {one->extent.width * element, one->extent.height, one->extent.depth}};
        *failed = i;
        VALID(one->extent.width && one->extent.height && one->extent.depth);
        TRY(operand_from(&one->dst, one->extent, element, &request.to));
        TRY(operand_from(&one->src, one->extent, element, &request.from));
        TRY(batch_copy(request, one->srcAccessOrder, stream));
    }
    *failed = SIZE_MAX;
    return CUDA_SUCCESS;
}

STREAM_API(cuMemcpy3DBatchAsync, _v2, _ptsz, 13000, IN_CONTEXT, (size_t, count),
           (CUDA_MEMCPY3D_BATCH_OP *, copies), (unsigned long long, flags), (CUstream, stream)) {
    return do_cuMemcpy3DBatchAsync(count, copies, NULL, flags, stream);
}

// The simulated card has no decompression engine, and its attributes say so.
STREAM_API(cuMemBatchDecompressAsync, , _ptsz, 12060, IN_CONTEXT, (CUmemDecompressParams *, items),
           (size_t, count), (unsigned, flags), (size_t *, failed), (CUstream, stream)) {
    if (failed)
        *failed = SIZE_MAX;
    return CUDA_ERROR_NOT_SUPPORTED;
}
