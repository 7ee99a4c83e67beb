/* What preload/entries/copies.def calls: copies and fills. */
#pragma once

#include "shim/calls/calls.h"
#include "shim/gpu/spans.h"
#include "shim/load/host_source.h"

struct fill {
    CUdeviceptr address;
    size_t count, width;
    uint32_t value;
    CUstream stream;
};

/* Each of the attributes holds from its run's start to the next. */
struct line_batch {
    const CUdeviceptr *to, *from;
    const size_t *sizes;
    const CUmemcpyAttributes *attributes;
    const size_t *run_starts;
    size_t run_count;
};

CUresult memory_before_spans(struct call *call, struct spans spans, CUstream stream);

/* Either address may be 0, or the host's. */
CUresult memory_before_copy(struct call *call, CUdeviceptr to, CUdeviceptr from, size_t size,
                            CUstream stream);

/* `from` may turn out to be device memory. */
CUresult memory_before_upload(struct call *call, const struct host_copy *copy);

/* After the driver's copy, outside the gate and without the lock. */
void upload_finish(struct upload *upload);

/* With peer_access_is_partial, one of these stands in for the driver's copy, unless it gives
 * RESULT_NOT_OURS. `stream` is NULL for a synchronous one. */
CUresult peer_copy_linear(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
CUresult peer_copy_2d(const CUDA_MEMCPY2D *copy, CUstream stream);
CUresult peer_copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream);
CUresult peer_copy_to_array(CUarray to, size_t offset, CUdeviceptr from, size_t size);
CUresult peer_copy_from_array(CUdeviceptr to, CUarray from, size_t offset, size_t size);
/* `failed` may be NULL. */
CUresult peer_copy_lines(struct line_batch lines, size_t count, size_t *failed, CUstream stream);
CUresult peer_copy_boxes(const CUDA_MEMCPY3D_BATCH_OP *boxes, size_t count, size_t *failed,
                         unsigned long long flags, CUstream stream);
/* `row` is the first of them, and always names its stream. */
CUresult peer_fill(struct fill row, size_t pitch, size_t height);

CUresult memory_before_fill(struct call *call, struct fill fill);

/* For the other files of this folder. */

/* memory_before_spans(), without the trace. */
CUresult copy_prepare(struct call *call, struct spans spans, CUstream stream);

void copy_trace(const char *kind, CUdeviceptr address, size_t size);
