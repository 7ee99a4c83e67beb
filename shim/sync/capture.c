#include "shim/sync/capture.h"

#include <utlist.h>

#include "shim/rules/thresholds.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"

struct capture {
    CUstream stream;
    CUcontext context;
    CUstreamCaptureMode mode;
    pthread_t thread;
    struct capture *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct capture *captures;
static _Atomic int open_count, synchronizing;
static _Atomic int64_t last_synchronize;

bool capture_any_open(void) {
    return open_count > 0;
}

bool capture_open_on_this_thread(void) {
    bool found = false;
    MUTEX_SCOPE(&mutex);
    for (const struct capture *capture = captures; capture; capture = capture->next)
        found |= pthread_equal(capture->thread, pthread_self());
    return found;
}

bool capture_records(CUstream stream) {
    if (!capture_any_open())
        return false;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.cuStreamIsCapturing(stream, &status);
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
           (result == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_NONE);
}

static bool binds(const struct capture *capture, CUstreamCaptureMode callers_mode) {
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           callers_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

/* The driver has no query for it. */
static CUstreamCaptureMode mode_of_this_thread(void) {
    RELAXED_CAPTURE_SCOPE;
    return programs_capture_mode;
}

bool capture_forbids_allocation(void) {
    if (LIKELY(!capture_any_open()))
        return false;
    const CUstreamCaptureMode mode = mode_of_this_thread();
    bool forbidden = false;
    MUTEX_SCOPE(&mutex);
    for (const struct capture *capture = captures; capture; capture = capture->next)
        forbidden |= mode != CU_STREAM_CAPTURE_MODE_RELAXED && binds(capture, mode);
    return forbidden;
}

static CUresult synchronize(CUcontext context) {
    CONTEXT_SCOPE(pushed, context);
    if (pushed != CUDA_SUCCESS)
        return pushed;
    RELAXED_CAPTURE_SCOPE;
    return driver.cuCtxSynchronize();
}

CUresult capture_safe_synchronize(CUcontext context) {
    /* A capture that begins counts itself and then looks here, so one of us sees the other. */
    last_synchronize = clock_now();
    synchronizing++;
    const CUresult result = capture_any_open() ? RESULT_BUSY : synchronize(context);
    synchronizing--;
    bool gone = result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
    return gone ? CUDA_SUCCESS : result;
}

bool capture_safe_legacy_is_idle(void) {
    last_synchronize = clock_now();
    synchronizing++;
    const bool idle = !capture_any_open() && driver.cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS;
    synchronizing--;
    return idle;
}

CUresult capture_beginning(struct capture **capture, CUstream stream, CUstreamCaptureMode mode) {
    CALL_SCOPE;
    *capture = malloc(sizeof **capture);
    if (!*capture)
        return CUDA_ERROR_OUT_OF_MEMORY;
    **capture = (struct capture){.stream = stream, .mode = mode, .thread = pthread_self()};
    /* Nothing can be swapped in during it. A process that falls asleep says so and then looks at
     * the count, so one of us sees the other. */
    gate_knock();
    for (open_count++; gate_flags & GATE_ASLEEP; open_count++) {
        open_count--;
        gate_knock();
    }
    while (synchronizing && clock_now() - last_synchronize < CAPTURE_GRACE)
        clock_sleep(1);
    driver.cuStreamGetCtx(stream, &(*capture)->context);
    return CUDA_SUCCESS;
}

CUresult capture_begun(struct capture *capture, CUresult result) {
    if (result == CUDA_SUCCESS) {
        MUTEX_SCOPE(&mutex);
        LL_PREPEND(captures, capture);
    } else {
        free(capture);
        open_count--;
    }
    return result;
}

static bool is_on(const struct capture *capture, CUstream stream) {
    return capture->stream == stream &&
           (stream != CU_STREAM_PER_THREAD || pthread_equal(capture->thread, pthread_self()));
}

/* The oldest goes first: another thread may have begun anew on a stream whose capture we ended. */
static bool forget_one(CUstream stream, CUcontext context) {
    struct capture **oldest = NULL;
    MUTEX_SCOPE(&mutex);
    for (struct capture **link = &captures; *link; link = &(*link)->next)
        if (stream ? is_on(*link, stream) : (*link)->context == context)
            oldest = link;
    if (oldest) {
        struct capture *capture = *oldest;
        *oldest = capture->next;
        free(capture);
        open_count--;
    }
    return oldest != NULL;
}

CUresult capture_ended(CUstream stream, CUresult result) {
    /* A failure may or may not have ended it. */
    if (capture_any_open() && (result == CUDA_SUCCESS || !capture_records(stream)))
        forget_one(stream, NULL);
    return result;
}

CUresult capture_stream_destroyed(CUstream stream, CUresult result) {
    if (capture_any_open() && result == CUDA_SUCCESS && stream)
        forget_one(stream, NULL);
    return result;
}

void capture_forget_context(CUcontext context) {
    while (forget_one(NULL, context)) {
    }
}

bool capture_stream_runs(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}
