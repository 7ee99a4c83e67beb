/* Copies and fills that are no first upload. */
#include "shim/calls/copies/copies.h"
#include "shim/calls/slow_path.h"
#include "shim/load/access.h"
#include "shim/space/allocation.h"
#include "shim/sync/capture.h"
#include "shim/trace/trace.h"

struct accesses {
    struct spans spans;
    bool recorded;
};

static CUresult prepare_all(void *argument, struct terms terms) {
    const struct accesses *accesses = argument;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < accesses->spans.count && result == CUDA_SUCCESS; i++)
        result = access_prepare_for(accesses->spans.at(accesses->spans.source, i),
                                    accesses->recorded, terms);
    return result;
}

CUresult copy_prepare(struct call *call, struct spans spans, CUstream stream) {
    for (size_t i = 0; i < spans.count; i++) {
        struct span span = spans.at(spans.source, i);
        if (!arena_contains(span.address))
            continue;
        if (!call->lane)
            call->lane = gate_enter();
        if (!access_is_ready(span))
            return slow_path(call, prepare_all, &(struct accesses){spans, capture_records(stream)});
    }
    return CUDA_SUCCESS;
}

void copy_trace(const char *kind, CUdeviceptr address, size_t size) {
    CUdevice device = -1;
    driver.cuCtxGetDevice(&device);
    trace_write("copy", "\"gpu\":%d,\"address\":%llu,\"size\":%zu,\"kind\":\"%s\"", device, address,
                size, kind);
}

CUresult memory_before_spans(struct call *call, struct spans spans, CUstream stream) {
    static const char *const kinds[] = {"read", "write", "fill"};
    for (size_t i = 0; UNLIKELY(trace_enabled) && i < spans.count; i++) {
        struct span span = spans.at(spans.source, i);
        if (span.address && span.size)
            copy_trace(kinds[span.access], span.address, span.size == SPAN_TO_END ? 1 : span.size);
    }
    return copy_prepare(call, spans, stream);
}

CUresult memory_before_copy(struct call *call, CUdeviceptr to, CUdeviceptr from, size_t size,
                            CUstream stream) {
    if (!arena_contains(to) && !arena_contains(from) && LIKELY(!trace_enabled))
        return CUDA_SUCCESS;
    const struct span both[] = {{from, size, ACCESS_READ}, {to, size, ACCESS_COPY}};
    return memory_before_spans(call, spans_of_list(both, LENGTH(both)), stream);
}
