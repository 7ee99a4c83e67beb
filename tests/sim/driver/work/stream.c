// Streams, and host functions in them.
#include "tests/sim/driver/work/stream.h"

#include "tests/sim/driver/graph/capture.h"
#include "tests/sim/driver/memory/pool.h"

#include <utlist.h>

enum {
    GREATEST_PRIORITY = -5
};

static struct stream *stream_new(struct context *context, unsigned flags) {
    struct stream *stream = must_allocate(sizeof *stream);
    stream->context = context;
    stream->flags = flags;
    stream->id = unique_id();
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&stream->wake, &monotonic);
    return stream;
}

static struct stream *legacy_stream(struct context *context) {
    if (!context->legacy_stream) {
        context->legacy_stream = stream_new(context, CU_STREAM_DEFAULT);
        context->legacy_stream->is_legacy = true;
    }
    return context->legacy_stream;
}

static struct stream *thread_stream(struct context *context) {
    struct stream *stream;
    LL_SEARCH_SCALAR2(context->thread_streams, stream, thread, caller_id(), next_of_context);
    if (!stream) {
        stream = stream_new(context, CU_STREAM_DEFAULT);
        stream->thread = caller_id();
        LL_PREPEND2(context->thread_streams, stream, next_of_context);
    }
    return stream;
}

CUresult stream_find(CUstream handle, struct stream **stream) {
    if (!handle)
        handle = caller.per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *stream = object_find(handle, OBJECT_STREAM);
        return *stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    }
    TRY(context_check_current());
    *stream = (handle == CU_STREAM_LEGACY ? legacy_stream : thread_stream)(context_current());
    return CUDA_SUCCESS;
}

CUresult stream_find_for_work(CUstream handle, struct stream **stream) {
    TRY(stream_find(handle, stream));
    return capture_check_work(*stream);
}

CUresult stream_submit(struct stream *stream, struct work *work) {
    if (!stream->capture)
        return queue_add(stream, work);
    capture_add(stream, work);
    return CUDA_SUCCESS;
}

CUresult stream_wait(struct stream *stream) {
    queue_await(stream, queue_now());
    return driver.fault;
}

static void stream_destroy(void *stream) {
    object_remove(stream); // what is queued still runs
}

API(cuStreamCreateWithPriority, , 5050, IN_CONTEXT, (CUstream *, handle), (unsigned, flags),
    (int, priority)) {
    VALID(handle && flags <= CU_STREAM_NON_BLOCKING);
    struct stream *stream = stream_new(context_current(), flags);
    stream->priority = priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
    if (priority > 0)
        stream->priority = 0;
    object_add_owned(&stream->object, OBJECT_STREAM, stream->context, stream_destroy);
    *handle = (CUstream)stream;
    return CUDA_SUCCESS;
}

API(cuStreamCreate, , 2000, IN_CONTEXT, (CUstream *, handle), (unsigned, flags)) {
    return do_cuStreamCreateWithPriority(handle, flags, 0);
}

API(cuStreamDestroy, _v2, 4000, HEALTHY, (CUstream, handle)) {
    FIND(stream, stream, handle, OBJECT_STREAM);
    capture_forget_stream(stream);
    stream_destroy(stream);
    return CUDA_SUCCESS;
}

API(cuStreamDestroy, , 2000, HEALTHY, (CUstream, handle)) {
    return do_cuStreamDestroy_v2(handle);
}

API(cuCtxGetStreamPriorityRange, , 5050, IN_CONTEXT, (int *, least), (int *, greatest)) {
    if (least)
        *least = 0;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

#define STREAM_GETTER(name, version, type, value)                                                  \
    STREAM_API(name, , _ptsz, version, HEALTHY, (CUstream, handle), (__typeof__(type) *, out)) {   \
        VALID(out);                                                                                \
        struct stream *stream;                                                                     \
        TRY(stream_find(handle, &stream));                                                         \
        *out = (value);                                                                            \
        return CUDA_SUCCESS;                                                                       \
    }

STREAM_GETTER(cuStreamGetPriority, 5050, int, stream->priority)
STREAM_GETTER(cuStreamGetFlags, 5050, unsigned, stream->flags)
STREAM_GETTER(cuStreamGetId, 12000, unsigned long long, stream->id)
STREAM_GETTER(cuStreamGetDevice, 12080, CUdevice, stream->context->device)
STREAM_GETTER(cuStreamGetCtx, 9020, CUcontext, (CUcontext)stream->context)

STREAM_API(cuStreamGetCtx, _v2, _ptsz, 12050, HEALTHY, (CUstream, handle), (CUcontext *, context),
           (CUgreenCtx *, green)) {
    if (green)
        *green = NULL;
    return do_cuStreamGetCtx(handle, context);
}

static CUresult find_for_waiting(CUstream handle, struct stream **stream) {
    TRY(stream_find_for_work(handle, stream));
    TRY(capture_forbid(*stream));
    return capture_check_unsafe_call();
}

STREAM_API(cuStreamSynchronize, , _ptsz, 2000, HEALTHY, (CUstream, handle)) {
    struct stream *stream;
    TRY(find_for_waiting(handle, &stream));
    TRY(stream_wait(stream));
    pools_release_excess();
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamQuery, , _ptsz, 2000, HEALTHY, (CUstream, handle)) {
    struct stream *stream;
    TRY(find_for_waiting(handle, &stream));
    return queue_poll(stream, queue_now()) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static void run_on_host(const struct work *work) {
    CUresult status = driver.fault;
    driver_unlock();
    if (work->host.callback)
        work->host.callback(work->host.stream, status, work->host.argument);
    else if (status == CUDA_SUCCESS)
        work->host.function(work->host.argument);
    driver_lock();
}

static struct work on_host(void *argument) {
    return (struct work){.kind = CU_GRAPH_NODE_TYPE_HOST,
                         .run = run_on_host,
                         .slow = true,
                         .host.argument = argument};
}

CUresult host_work(CUhostFn function, void *argument, struct work *work) {
    VALID(function);
    *work = on_host(argument);
    work->host.function = function;
    return CUDA_SUCCESS;
}

STREAM_API(cuLaunchHostFunc, , _ptsz, 10000, IN_CONTEXT, (CUstream, handle), (CUhostFn, function),
           (void *, argument)) {
    struct stream *stream;
    struct work work;
    TRY(stream_find_for_work(handle, &stream));
    TRY(host_work(function, argument, &work));
    return stream_submit(stream, &work);
}

STREAM_API(cuStreamAddCallback, , _ptsz, 5000, IN_CONTEXT, (CUstream, handle),
           (CUstreamCallback, callback), (void *, argument), (unsigned, flags)) {
    VALID(callback && flags == 0);
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    TRY(capture_forbid(stream));
    struct work work = on_host(argument);
    work.host.callback = callback;
    work.host.stream = handle;
    return stream_submit(stream, &work);
}
