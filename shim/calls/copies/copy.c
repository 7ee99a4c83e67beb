/* Copies that are no first upload, and fills. */
#include "shim/calls/copies/copies.h"
#include "shim/load/access.h"
#include "shim/load/partial_page.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"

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

static struct span span_of(const struct fill *fill) {
    size_t size = 0;
    if (__builtin_mul_overflow(fill->count, fill->width, &size) || size == SPAN_TO_END)
        size = SPAN_TO_END - 1;
    return (struct span){fill->address, size, ACCESS_FILL};
}

static struct piece piece_in(const struct fill *fill, size_t offset, uint32_t index) {
    static const uint32_t repeats[] = {[1] = 0x01010101, [2] = 0x00010001, [4] = 1};
    struct piece piece = piece_of_write(offset, fill->count * fill->width, arena.page_size, index);
    piece.is_fill = true;
    piece.pattern = fill->value * repeats[fill->width];
    return piece;
}

/* A small fill into unwritten bytes is padding, and counts as part of the upload. */
static CUresult record(void *argument, struct terms terms) {
    const struct fill *fill = argument;
    const struct span span = span_of(fill);
    struct allocation *allocation = allocation_at(span.address);
    if (!allocation || !allocation_holds(allocation, span.address, span.size))
        return access_prepare(span, terms);
    const size_t offset = span.address - allocation->base;
    const uint32_t first = page_index(allocation, span.address);
    const uint32_t end = page_index(allocation, span.address + span.size - 1) + 1;
    bool all_first = true, all_absent = true;
    for (uint32_t index = first; index < end; index++) {
        all_first &= partial_page_accepts(allocation, index, piece_in(fill, offset, index));
        all_absent &= page_is_absent(&allocation->pages[index]);
    }
    if (!all_first)
        return access_prepare(span, terms);

    CUresult result =
        all_absent ? CUDA_SUCCESS : backing_realise(allocation, first, end, FOR_WEIGHTS, terms);
    bool all_absorbed = true;
    for (uint32_t index = first; index < end && result == CUDA_SUCCESS; index++) {
        bool absorbed = false;
        if (partial_page_record(allocation, index,
                                &(struct source){.piece = piece_in(fill, offset, index)}, &absorbed,
                                terms))
            return access_prepare(span, terms);
        all_absorbed &= absorbed;
    }
    if (result != CUDA_SUCCESS)
        return result;
    allocation_note_upload(allocation, span.size);
    if (all_absorbed)
        return RESULT_DONE;
    /* Completing its first page may have backed its second, and left the first one shared. */
    return all_absent ? access_prepare(span, terms) : CUDA_SUCCESS;
}

CUresult memory_before_fill(struct call *call, struct fill fill) {
    const struct span span = span_of(&fill);
    if (UNLIKELY(trace_enabled))
        copy_trace("fill", span.address, span.size);
    if (!arena_contains(span.address))
        return CUDA_SUCCESS;
    call->lane = gate_enter();
    if (LIKELY(access_is_ready(span)) || span.address % fill.width)
        return CUDA_SUCCESS; /* the driver refuses a misaligned one */
    if (fill_is_padding(span.size) && capture_stream_runs(fill.stream))
        return slow_path(call, record, &fill);
    return copy_prepare(call, spans_of_list(&span, 1), fill.stream);
}
