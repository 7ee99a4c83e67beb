#include "shim/load/access.h"

#include "shim/calls/slow_path.h"
#include "shim/gpu/spans.h"
#include "shim/load/partial_page.h"
#include "shim/space/backing.h"
#include "shim/sync/capture.h"
#include "shim/trace/trace.h"

struct accesses {
    struct spans spans;
    bool recorded;
};

static struct span bounded(const struct allocation *allocation, struct span span) {
    if (span.size == SPAN_TO_END)
        span.size = excess(allocation->size, span.address - allocation->base);
    return span;
}

static void note_contents(struct page *page, struct span span) {
    if (span.size >= SMALLEST_BULK_FILL)
        atomic_store_explicit(&page->copied, span.access == ACCESS_COPY, memory_order_relaxed);
}

bool access_is_ready(struct span span) {
    struct allocation *allocation = allocation_at(span.address);
    if (!allocation || !span.size)
        return true;
    if (!allocation_holds(allocation, span.address, span.size))
        return false;
    if (span.access == ACCESS_READ)
        return !allocation->absent_pages;
    uint32_t last = page_index(allocation, span.address + span.size - 1);
    for (uint32_t index = page_index(allocation, span.address); index <= last; index++) {
        if (allocation->pages[index].state != PAGE_MUTABLE)
            return false;
        note_contents(&allocation->pages[index], span);
    }
    return true;
}

/* A copy that is only recorded must not drain. The graph's launch detaches for it. */
static CUresult prepare(struct span span, bool recorded) {
    struct allocation *allocation = allocation_at(span.address);
    if (!allocation || !span.size)
        return CUDA_SUCCESS;
    span = bounded(allocation, span);
    /* The driver cannot tell: to it, the rest of the last page is memory like any other. */
    if (!allocation_holds(allocation, span.address, span.size))
        return CUDA_ERROR_INVALID_VALUE;
    const uint32_t first = page_index(allocation, span.address);
    const uint32_t end = page_index(allocation, span.address + span.size - 1) + 1;
    if (span.access == ACCESS_READ) {
        CUresult result = arrival_complete(allocation, first, end);
        return result ? result : backing_realise(allocation, first, end, FOR_WEIGHTS);
    }
    CUresult result = recorded ? backing_realise(allocation, first, end, FOR_USE)
                               : backing_make_mutable(allocation, first, end, REASON_REWRITTEN);
    for (uint32_t index = first; index < end && result == CUDA_SUCCESS; index++)
        if (page_is_writable(&allocation->pages[index])) {
            allocation_give_up(allocation, index, REASON_REWRITTEN);
            note_contents(&allocation->pages[index], span);
        }
    return result;
}

CUresult access_prepare(struct span span) {
    return prepare(span, false);
}

static CUresult prepare_all(void *argument, bool last) {
    (void)last;
    const struct accesses *accesses = argument;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < accesses->spans.count && result == CUDA_SUCCESS; i++)
        result = prepare(accesses->spans.at(accesses->spans.source, i), accesses->recorded);
    return result;
}

CUresult access_before(struct call *call, struct spans spans, CUstream stream) {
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

void access_trace(const char *kind, CUdeviceptr address, size_t size) {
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
            access_trace(kinds[span.access], span.address,
                         span.size == SPAN_TO_END ? 1 : span.size);
    }
    return access_before(call, spans, stream);
}

CUresult memory_before_copy(struct call *call, CUdeviceptr to, CUdeviceptr from, size_t size,
                            CUstream stream) {
    if (!arena_contains(to) && !arena_contains(from) && LIKELY(!trace_enabled))
        return CUDA_SUCCESS;
    const struct span both[] = {{from, size, ACCESS_READ}, {to, size, ACCESS_COPY}};
    return memory_before_spans(call, spans_of_list(both, LENGTH(both)), stream);
}

static CUresult realise_allocation(void *argument, bool last) {
    (void)last;
    struct allocation *allocation = allocation_at(*(CUdeviceptr *)argument);
    if (!allocation)
        return CUDA_SUCCESS;
    CUresult result = arrival_complete(allocation, 0, allocation->page_count);
    return result ? result : backing_realise_all(allocation);
}

CUresult memory_before_node(struct node_work work) {
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < work.spans.count && result == CUDA_SUCCESS; i++)
        result = memory_before_embedding(work.spans.at(work.spans.source, i).address);
    return result;
}

CUresult memory_before_embedding(CUdeviceptr address) {
    const struct allocation *allocation = allocation_at(address);
    if (!allocation || !allocation->absent_pages)
        return CUDA_SUCCESS;
    return slow_path(NULL, realise_allocation, &address);
}
