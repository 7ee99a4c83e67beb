// Stream memory operations: writing a word, and waiting for one.
#include "tests/sim/driver/work/stream.h"
#include "tests/sim/driver/work/transfer.h"

#define OPERATION(name) CU_STREAM_MEM_OP_##name

enum {
    MAX_OPERATIONS = 255
};

static bool is_wait(CUstreamBatchMemOpType type) {
    return type == OPERATION(WAIT_VALUE_32) || type == OPERATION(WAIT_VALUE_64);
}

// Zero for an operation that touches no memory.
static size_t width_of(CUstreamBatchMemOpType type) {
    if (type == OPERATION(WAIT_VALUE_32) || type == OPERATION(WRITE_VALUE_32))
        return sizeof(uint32_t);
    return is_wait(type) || type == OPERATION(WRITE_VALUE_64) ? sizeof(uint64_t) : 0;
}

static bool is_satisfied(const struct CUstreamMemOpWaitValueParams_st *wait) {
    // In the upper half of a word, 32 bits compare as 64 do.
    bool narrow = wait->operation == OPERATION(WAIT_VALUE_32);
    uint64_t found = narrow ? (uint64_t)atomic_load((_Atomic uint32_t *)wait->address) << 32
                            : atomic_load((_Atomic uint64_t *)wait->address);
    uint64_t value = narrow ? (uint64_t)wait->value << 32 : wait->value64;
    switch (wait->flags & ~CU_STREAM_WAIT_VALUE_FLUSH) {
    case CU_STREAM_WAIT_VALUE_EQ:
        return found == value;
    case CU_STREAM_WAIT_VALUE_AND:
        return (found & value) != 0;
    case CU_STREAM_WAIT_VALUE_NOR:
        return ~(found | value) >> (narrow ? 32 : 0) != 0;
    default:
        return (int64_t)(found - value) >= 0;
    }
}

static void run_operations(const struct work *work) {
    const CUstreamBatchMemOpParams *at = work->data;
    for (size_t left = work->data_size / sizeof *at; left; left--, at++) {
        struct box box = {width_of(at->operation), 1, 1};
        struct side side = {.address = at->writeValue.address,
                            .device = work->context->device,
                            .place = SIDE_DEVICE};
        if (is_wait(at->operation)) {
            while (side_allows(&side, box, ACCESS_READ) && !is_satisfied(&at->waitValue))
                queue_pause();
        } else if (box.width && side_allows(&side, box, ACCESS_WRITE)) {
            memcpy((void *)side.address, &at->writeValue.value64, box.width);
        }
    }
}

CUresult operations_work(const CUstreamBatchMemOpParams *operations, unsigned count,
                         struct context *context, struct work *work) {
    VALID(operations && count && count <= MAX_OPERATIONS);
    *work = (struct work){
        .kind = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, .run = run_operations, .context = context};
    for (const CUstreamBatchMemOpParams *at = operations; at < operations + count; at++) {
        if (at->operation == OPERATION(BARRIER))
            continue;
        if (at->operation == OPERATION(FLUSH_REMOTE_WRITES))
            return CUDA_ERROR_NOT_SUPPORTED;
        struct box box = {width_of(at->operation), 1, 1};
        struct side side = {.address = at->writeValue.address, .device = context->device};
        VALID(box.width && side.address % box.width == 0);
        TRY(side_locate(&side, CU_MEMORYTYPE_DEVICE));
        TRY(side_check(&side, box, is_wait(at->operation) ? ACCESS_READ : ACCESS_WRITE));
        work->slow |= is_wait(at->operation);
    }
    work->data_size = count * sizeof *operations;
    work->data = must_copy(operations, work->data_size);
    return CUDA_SUCCESS;
}

static CUresult submit(CUstream handle, unsigned count, CUstreamBatchMemOpParams *operations,
                       unsigned flags) {
    VALID(flags == 0);
    struct stream *stream;
    struct work work;
    TRY(stream_find_for_work(handle, &stream));
    TRY(operations_work(operations, count, stream->context, &work));
    return stream_submit(stream, &work);
}

// A wait and a write have the same layout.
static CUresult submit_one(CUstream stream, CUstreamBatchMemOpType type, CUdeviceptr address,
                           uint64_t value, unsigned flags) {
    CUstreamBatchMemOpParams operation = {
        .writeValue = {.operation = type, .address = address, .value64 = value, .flags = flags}};
    return submit(stream, 1, &operation, 0);
}

STREAM_API(cuStreamWriteValue32, , _ptsz, 8000, IN_CONTEXT, (CUstream, stream),
           (CUdeviceptr, address), (cuuint32_t, value), (unsigned, flags)) {
    return submit_one(stream, OPERATION(WRITE_VALUE_32), address, value, flags);
}

STREAM_API(cuStreamWriteValue64, , _ptsz, 9000, IN_CONTEXT, (CUstream, stream),
           (CUdeviceptr, address), (cuuint64_t, value), (unsigned, flags)) {
    return submit_one(stream, OPERATION(WRITE_VALUE_64), address, value, flags);
}

STREAM_API(cuStreamWaitValue32, , _ptsz, 8000, IN_CONTEXT, (CUstream, stream),
           (CUdeviceptr, address), (cuuint32_t, value), (unsigned, flags)) {
    return submit_one(stream, OPERATION(WAIT_VALUE_32), address, value, flags);
}

STREAM_API(cuStreamWaitValue64, , _ptsz, 9000, IN_CONTEXT, (CUstream, stream),
           (CUdeviceptr, address), (cuuint64_t, value), (unsigned, flags)) {
    return submit_one(stream, OPERATION(WAIT_VALUE_64), address, value, flags);
}

STREAM_API(cuStreamBatchMemOp, , _ptsz, 8000, IN_CONTEXT, (CUstream, stream), (unsigned, count),
           (CUstreamBatchMemOpParams *, operations), (unsigned, flags)) {
    return submit(stream, count, operations, flags);
}

STREAM_API(cuStreamWriteValue32, _v2, _ptsz, 11070, IN_CONTEXT, (CUstream, stream),
           (CUdeviceptr, address), (cuuint32_t, value), (unsigned, flags)) {
    return submit_one(stream, OPERATION(WRITE_VALUE_32), address, value, flags);
}

STREAM_API(cuStreamWriteValue64, _v2, _ptsz, 11070, IN_CONTEXT, (CUstream, stream),
           (CUdeviceptr, address), (cuuint64_t, value), (unsigned, flags)) {
    return submit_one(stream, OPERATION(WRITE_VALUE_64), address, value, flags);
}

STREAM_API(cuStreamWaitValue32, _v2, _ptsz, 11070, IN_CONTEXT, (CUstream, stream),
           (CUdeviceptr, address), (cuuint32_t, value), (unsigned, flags)) {
    return submit_one(stream, OPERATION(WAIT_VALUE_32), address, value, flags);
}

STREAM_API(cuStreamWaitValue64, _v2, _ptsz, 11070, IN_CONTEXT, (CUstream, stream),
           (CUdeviceptr, address), (cuuint64_t, value), (unsigned, flags)) {
    return submit_one(stream, OPERATION(WAIT_VALUE_64), address, value, flags);
}

STREAM_API(cuStreamBatchMemOp, _v2, _ptsz, 11070, IN_CONTEXT, (CUstream, stream), (unsigned, count),
           (CUstreamBatchMemOpParams *, operations), (unsigned, flags)) {
    return submit(stream, count, operations, flags);
}
