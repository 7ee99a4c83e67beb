#include "tests/sim/driver/graph/capture.h"

#include "tests/sim/driver/work/stream.h"

#include <utlist.h>

static struct capture *captures;

struct capture *capture_with_id(uint64_t id) {
    struct capture *capture;
    LL_SEARCH_SCALAR(captures, capture, id, id);
    return capture;
}

static CUresult invalidate(struct capture *capture, CUresult result) {
    capture->invalidated = true;
    return result;
}

static bool binds_caller(const struct capture *capture) {
    if (caller.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (capture->thread == caller_id())
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           caller.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe_call(void) {
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (binds_caller(capture))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

static bool includes(const struct capture *capture, const struct context *context,
                     bool blocking_only) {
    for (const struct stream *stream = capture->streams; stream; stream = stream->next_in_capture)
        if (stream->context == context &&
            !(blocking_only && stream->flags & CU_STREAM_NON_BLOCKING))
            return true;
    return false;
}

CUresult capture_check_context_wait(const struct context *context) {
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (includes(capture, context, false))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result == CUDA_SUCCESS ? capture_check_unsafe_call() : result;
}

CUresult capture_check_work(const struct stream *stream) {
    if (stream->capture && stream->capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture && stream->is_legacy; capture = capture->next)
        if (includes(capture, stream->context, true))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return result;
}

CUresult capture_forbid(const struct stream *stream) {
    return stream->capture ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                           : CUDA_SUCCESS;
}

void capture_add(struct stream *stream, const struct work *work) {
    struct node *node = graph_add(stream->capture->graph, work, stream->frontier);
    stream->frontier = (struct nodes){0};
    nodes_add(&stream->frontier, node);
}

static void enlist(struct capture *capture, struct stream *stream) {
    stream->capture = capture;
    LL_PREPEND2(capture->streams, stream, next_in_capture);
}

CUresult capture_join(struct stream *stream, uint64_t id, const struct nodes *frontier) {
    struct capture *capture = capture_with_id(id);
    VALID(capture);
    if (stream->is_legacy)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture) {
        capture->invalidated = true;
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
    if (!stream->capture)
        enlist(capture, stream);
    nodes_merge(&stream->frontier, frontier);
    return CUDA_SUCCESS;
}

static void capture_close(struct capture *capture, bool succeeded) {
    for (struct stream *stream = capture->streams; stream; stream = stream->next_in_capture) {
        stream->capture = NULL;
        nodes_clear(&stream->frontier);
    }
    capture->graph->borrowed = false;
    if (!succeeded && capture->owns_graph)
        graph_destroy(capture->graph);
    LL_DELETE(captures, capture);
    free(capture);
}

void capture_forget_stream(struct stream *stream) {
    if (stream->capture && stream->capture->origin == stream)
        capture_close(stream->capture, false);
}

void captures_abandon(const struct context *context) {
    struct capture *capture, *next;
    LL_FOREACH_SAFE (captures, capture, next) {
        if (capture->origin->context == context)
            capture_close(capture, false);
    }
}

static CUresult begin(CUstream handle, CUstreamCaptureMode mode, struct graph *graph,
                      const CUgraphNode *dependencies, size_t count) {
    VALID(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    if (stream->is_legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    TRY(nodes_add_named(&stream->frontier, graph, dependencies, count));
    struct capture *capture = must_allocate(sizeof *capture);
    *capture = (struct capture){.id = unique_id(),
                                .thread = caller_id(),
                                .mode = mode,
                                .graph = graph ? graph : graph_new(),
                                .owns_graph = !graph,
                                .origin = stream};
    capture->graph->borrowed = true;
    enlist(capture, stream);
    LL_PREPEND(captures, capture);
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamBeginCapture, _v2, _ptsz, 10010, HEALTHY, (CUstream, stream),
           (CUstreamCaptureMode, mode)) {
    return begin(stream, mode, NULL, NULL, 0);
}

STREAM_API(cuStreamBeginCapture, , _ptsz, 10000, HEALTHY, (CUstream, stream)) {
    return begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, NULL, NULL, 0);
}

STREAM_API(cuStreamBeginCaptureToGraph, , _ptsz, 12030, HEALTHY, (CUstream, stream),
           (CUgraph, handle), (const CUgraphNode *, dependencies), (const CUgraphEdgeData *, edges),
           (size_t, count), (CUstreamCaptureMode, mode)) {
    struct graph *graph = object_find(handle, OBJECT_GRAPH);
    VALID(graph && !graph->borrowed);
    return begin(stream, mode, graph, dependencies, count);
}

static void mark_all(const struct nodes *set) {
    for (size_t i = 0; i < set->count; i++)
        set->items[i]->marked = true;
}

// A captured node comes after those that it depends on, so one backward pass finds all ancestors.
static bool all_joined(const struct capture *capture) {
    struct node *first = capture->graph->nodes, *node;
    DL_FOREACH (first, node) {
        node->marked = false;
    }
    mark_all(&capture->origin->frontier);
    for (node = first ? first->prev : NULL; node; node = node == first ? NULL : node->prev)
        if (node->marked)
            mark_all(&node->dependencies);
    for (const struct stream *stream = capture->streams; stream; stream = stream->next_in_capture)
        for (size_t i = 0; i < stream->frontier.count; i++)
            if (!stream->frontier.items[i]->marked)
                return false;
    return true;
}

STREAM_API(cuStreamEndCapture, , _ptsz, 10000, HEALTHY, (CUstream, handle), (CUgraph *, graph)) {
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    struct capture *capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result = CUDA_SUCCESS;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != caller_id())
        result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    else if (capture->invalidated)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    else if (!all_joined(capture))
        result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    if (graph)
        *graph = result == CUDA_SUCCESS ? (CUgraph)capture->graph : NULL;
    capture_close(capture, graph && result == CUDA_SUCCESS);
    return result;
}

STREAM_API(cuStreamGetCaptureInfo, _v3, _ptsz, 12030, HEALTHY, (CUstream, handle),
           (CUstreamCaptureStatus *, status), (cuuint64_t *, id), (CUgraph *, graph),
           (const CUgraphNode **, dependencies), (const CUgraphEdgeData **, edges),
           (size_t *, count)) {
    VALID(status);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    const struct capture *capture;
    LL_FOREACH (captures, capture) {
        if (stream->is_legacy && includes(capture, stream->context, true))
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT; // asking invalidates nothing
    }
    capture = stream->capture;
    *status = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (!capture)
        return CUDA_SUCCESS;
    if (id)
        *id = capture->id;
    if (graph)
        *graph = (CUgraph)capture->graph;
    if (dependencies)
        *dependencies = (const CUgraphNode *)stream->frontier.items;
    if (count)
        *count = stream->frontier.count;
    static const CUgraphEdgeData PLAIN_EDGES[1024];
    VALID(!edges || stream->frontier.count <= COUNT_OF(PLAIN_EDGES));
    if (edges)
        *edges = PLAIN_EDGES;
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamGetCaptureInfo, _v2, _ptsz, 11030, HEALTHY, (CUstream, stream),
           (CUstreamCaptureStatus *, status), (cuuint64_t *, id), (CUgraph *, graph),
           (const CUgraphNode **, dependencies), (size_t *, count)) {
    return do_cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, NULL, count);
}

STREAM_API(cuStreamGetCaptureInfo, , _ptsz, 10010, HEALTHY, (CUstream, stream),
           (CUstreamCaptureStatus *, status), (cuuint64_t *, id)) {
    return do_cuStreamGetCaptureInfo_v2(stream, status, id, NULL, NULL, NULL);
}

STREAM_API(cuStreamIsCapturing, , _ptsz, 10000, HEALTHY, (CUstream, stream),
           (CUstreamCaptureStatus *, status)) {
    return do_cuStreamGetCaptureInfo(stream, status, NULL);
}

STREAM_API(cuStreamUpdateCaptureDependencies, , _ptsz, 11030, HEALTHY, (CUstream, handle),
           (CUgraphNode *, dependencies), (size_t, count), (unsigned, flags)) {
    VALID(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    struct nodes named = {0};
    TRY(nodes_add_named(&named, stream->capture->graph, dependencies, count));
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES)
        nodes_clear(&stream->frontier);
    nodes_merge(&stream->frontier, &named);
    nodes_clear(&named);
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamUpdateCaptureDependencies, _v2, _ptsz, 12030, HEALTHY, (CUstream, stream),
           (CUgraphNode *, dependencies), (const CUgraphEdgeData *, edges), (size_t, count),
           (unsigned, flags)) {
    return do_cuStreamUpdateCaptureDependencies(stream, dependencies, count, flags);
}

API(cuThreadExchangeStreamCaptureMode, , 10010, AFTER_INIT, (CUstreamCaptureMode *, mode)) {
    VALID(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode before = caller.capture_mode;
    caller.capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
