// Events, within a process and between processes.
#include "tests/sim/driver/graph/capture.h"
#include "tests/sim/driver/memory/pool.h"
#include "tests/sim/driver/work/stream.h"
#include "tests/support/clock.h"

struct event {
    struct object object;
    unsigned flags;
    struct stream *stream; // of its last record, if any
    uint64_t ticket;
    double time;
    struct host_event *shared;

    uint64_t capture_id; // if its last record was captured
    struct nodes frontier;
};

struct shared_name {
    uint64_t host, index;
};

static void event_destroy(void *object) {
    struct event *event = object;
    nodes_clear(&event->frontier);
    object_free(event);
}

static CUevent event_new(unsigned flags, struct host_event *shared) {
    struct event *event = must_allocate(sizeof *event);
    event->flags = flags;
    event->shared = shared;
    object_add_owned(&event->object, OBJECT_EVENT, context_current(), event_destroy);
    return (CUevent)event;
}

static bool shared_reached(const struct host_event *shared, uint64_t count) {
    return !shared || shared->completed >= count || !host_process_alive(shared->recorder);
}

static void run_record(const struct work *work) {
    struct event *event = object_find(work->event.handle, OBJECT_EVENT);
    if (event && event->ticket == work->ticket)
        event->time = clock_seconds();
    if (work->event.shared && work->event.shared->completed < work->event.shared_count)
        work->event.shared->completed = work->event.shared_count;
}

static void run_wait(const struct work *work) {
    if (work->event.stream)
        queue_await(work->event.stream, work->event.ticket);
    while (!driver.fault && !shared_reached(work->event.shared, work->event.shared_count))
        queue_pause();
}

CUresult event_work(CUgraphNodeType kind, CUevent event, struct work *work) {
    if (!object_find(event, OBJECT_EVENT))
        return CUDA_ERROR_INVALID_HANDLE;
    *work = (struct work){.kind = kind,
                          .run = kind == CU_GRAPH_NODE_TYPE_EVENT_RECORD ? run_record : run_wait,
                          .event.handle = event};
    return CUDA_SUCCESS;
}

void event_work_bind(struct work *work, struct stream *stream) {
    struct event *event = object_find(work->event.handle, OBJECT_EVENT);
    if (!event)
        return;
    if (work->kind == CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
        event->stream = stream;
        event->ticket = work->ticket;
        event->capture_id = 0;
        if (event->shared) {
            event->shared->recorder = host_self->serial;
            event->shared->recorded++;
        }
    }
    work->event.stream = event->stream;
    work->event.ticket = event->ticket;
    work->event.shared = event->shared;
    work->event.shared_count = event->shared ? event->shared->recorded : 0;
}

API(cuEventCreate, , 2000, IN_CONTEXT, (CUevent *, handle), (unsigned, flags)) {
    VALID(handle && flags < 2 * CU_EVENT_INTERPROCESS);
    struct host_event *shared = NULL;
    if (flags & CU_EVENT_INTERPROCESS) {
        VALID(flags & CU_EVENT_DISABLE_TIMING);
        shared = &host->events[host->last_event++ % HOST_MAX_EVENTS];
    }
    *handle = event_new(flags, shared);
    return CUDA_SUCCESS;
}

API(cuEventDestroy, _v2, 4000, IN_CONTEXT, (CUevent, handle)) {
    FIND(event, event, handle, OBJECT_EVENT);
    event_destroy(event);
    return CUDA_SUCCESS;
}

API(cuEventDestroy, , 2000, IN_CONTEXT, (CUevent, handle)) {
    return do_cuEventDestroy_v2(handle);
}

STREAM_API(cuEventRecordWithFlags, , _ptsz, 11010, HEALTHY, (CUevent, handle),
           (CUstream, stream_handle), (unsigned, flags)) {
    FIND(event, event, handle, OBJECT_EVENT);
    struct stream *stream;
    TRY(stream_find_for_work(stream_handle, &stream));
    VALID(flags == 0 || (flags == CU_EVENT_RECORD_EXTERNAL && stream->capture));
    if (event->object.owner != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture && !flags) {
        event->capture_id = stream->capture->id;
        nodes_clear(&event->frontier);
        nodes_merge(&event->frontier, &stream->frontier);
        return CUDA_SUCCESS;
    }
    struct work work;
    TRY(event_work(CU_GRAPH_NODE_TYPE_EVENT_RECORD, handle, &work));
    return stream_submit(stream, &work);
}

STREAM_API(cuEventRecord, , _ptsz, 2000, HEALTHY, (CUevent, handle), (CUstream, stream)) {
    return do_cuEventRecordWithFlags(handle, stream, 0);
}

STREAM_API(cuStreamWaitEvent, , _ptsz, 3020, HEALTHY, (CUstream, stream_handle), (CUevent, handle),
           (unsigned, flags)) {
    FIND(event, event, handle, OBJECT_EVENT);
    struct stream *stream;
    TRY(stream_find_for_work(stream_handle, &stream));
    VALID(flags == 0 || (flags == CU_EVENT_WAIT_EXTERNAL && stream->capture));
    if (event->capture_id && !flags)
        return capture_join(stream, event->capture_id, &event->frontier);
    if (stream->capture && !flags) {
        if (!event->stream)
            return CUDA_SUCCESS;
        stream->capture->invalidated = true;
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    struct work work;
    TRY(event_work(CU_GRAPH_NODE_TYPE_WAIT_EVENT, handle, &work));
    return stream_submit(stream, &work);
}

static CUresult check_askable(const struct event *event) {
    if (!event->capture_id)
        return capture_check_unsafe_call();
    struct capture *capture = capture_with_id(event->capture_id);
    if (!capture)
        return CUDA_ERROR_INVALID_VALUE;
    capture->invalidated = true;
    return CUDA_ERROR_CAPTURED_EVENT;
}

API(cuEventQuery, , 2000, HEALTHY, (CUevent, handle)) {
    FIND(event, event, handle, OBJECT_EVENT);
    TRY(check_askable(event));
    bool reached = (!event->stream || queue_poll(event->stream, event->ticket)) &&
                   (!event->shared || shared_reached(event->shared, event->shared->recorded));
    return reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API(cuEventSynchronize, , 2000, HEALTHY, (CUevent, handle)) {
    FIND(event, event, handle, OBJECT_EVENT);
    TRY(check_askable(event));
    struct work wait = {.kind = CU_GRAPH_NODE_TYPE_WAIT_EVENT, .event.handle = handle};
    event_work_bind(&wait, NULL);
    run_wait(&wait);
    pools_release_excess();
    return driver.fault;
}

API(cuEventElapsedTime, _v2, 12080, HEALTHY, (float *, milliseconds), (CUevent, start_handle),
    (CUevent, end_handle)) {
    VALID(milliseconds);
    FIND(event, start, start_handle, OBJECT_EVENT);
    FIND(event, end, end_handle, OBJECT_EVENT);
    if (!start->stream || !end->stream || ((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(do_cuEventQuery(start_handle));
    TRY(do_cuEventQuery(end_handle));
    *milliseconds = (float)((end->time - start->time) * 1e3);
    return CUDA_SUCCESS;
}

API(cuEventElapsedTime, , 2000, HEALTHY, (float *, milliseconds), (CUevent, start),
    (CUevent, end)) {
    return do_cuEventElapsedTime_v2(milliseconds, start, end);
}

API(cuIpcGetEventHandle, , 4010, HEALTHY, (CUipcEventHandle *, exported), (CUevent, handle)) {
    FIND(event, event, handle, OBJECT_EVENT);
    VALID(exported && event->shared);
    struct shared_name name = {host->identity, (uint64_t)(event->shared - host->events)};
    *exported = (CUipcEventHandle){0};
    memcpy(exported, &name, sizeof name);
    return CUDA_SUCCESS;
}

API(cuIpcOpenEventHandle, , 4010, IN_CONTEXT, (CUevent *, handle), (CUipcEventHandle, exported)) {
    struct shared_name name;
    memcpy(&name, &exported, sizeof name);
    VALID(handle && name.host == host->identity && name.index < HOST_MAX_EVENTS);
    *handle = event_new(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING, &host->events[name.index]);
    return CUDA_SUCCESS;
}
