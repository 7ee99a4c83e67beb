#include "shim/sync/fence.h"

#include <pthread.h>

#include "shim/base/thread.h"
#include "shim/sync/capture.h"
#include "shim/sync/device.h"
#include "shim/sync/lock.h"

static struct {
    struct monitor monitor;
    bool has_thread, running;
    int64_t running_since;
    uint64_t begun, passed;
    CUcontext contexts[MAX_CONTEXTS], inside;
    size_t count;
    uint64_t endings; /* context_endings_begun, when they were listed */
    CUresult result;
} fence = {.monitor.mutex = PTHREAD_MUTEX_INITIALIZER};

static CUresult synchronize(CUcontext context) {
    if (fence.endings != context_endings_begun)
        return RESULT_BUSY;
    fence.inside = context;
    pthread_mutex_unlock(&fence.monitor.mutex);
    const CUresult result = capture_safe_synchronize(context);
    pthread_mutex_lock(&fence.monitor.mutex);
    fence.inside = NULL;
    return result;
}

static void *serve(void *unused) {
    pthread_mutex_lock(&fence.monitor.mutex);
    for (;;) {
        while (!fence.running)
            monitor_wait(&fence.monitor, FOREVER);
        CUresult result = CUDA_SUCCESS;
        for (size_t i = 0; i < fence.count && result == CUDA_SUCCESS; i++)
            result = synchronize(fence.contexts[i]);
        fence.result = result;
        fence.passed = result == CUDA_SUCCESS ? fence.begun : fence.passed;
        fence.running = false;
        monitor_wake(&fence.monitor);
    }
    return unused;
}

bool fence_is_possible(void) {
    return !capture_any_open() && !context_any_ending();
}

CUresult fence_begin(void) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    if (fence.running || !fence_is_possible())
        return RESULT_BUSY;
    if (!fence.has_thread)
        fence.has_thread = thread_start("weightpool-sync", serve, NULL);
    if (!fence.has_thread)
        return fence.result = CUDA_ERROR_OPERATING_SYSTEM;
    fence.count = context_list(NULL, fence.contexts);
    fence.endings = context_endings_begun;
    fence.running = true;
    fence.running_since = clock_now();
    fence.begun++;
    monitor_wake(&fence.monitor);
    return CUDA_SUCCESS;
}

CUresult fence_await(int64_t deadline) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    const uint64_t number = fence.begun;
    while (fence.running && fence.begun == number && monitor_wait(&fence.monitor, deadline)) {
    }
    return fence.running && fence.begun == number ? RESULT_BUSY : fence.result;
}

bool fence_await_recent(void) {
    const int64_t since = fence_running_since();
    if (since != FOREVER)
        fence_await(since + SHORTEST_DRAIN);
    return fence_running_since() == FOREVER;
}

static void await_leaving(CUcontext context) {
    const int64_t deadline = clock_now() + DESTROY_PATIENCE;
    MUTEX_SCOPE(&fence.monitor.mutex);
    while (fence.inside == context && monitor_wait(&fence.monitor, deadline)) {
    }
}

void fence_await_leaving(CUcontext context) {
    UNLOCKED_SCOPE;
    await_leaving(context);
}

int64_t fence_running_since(void) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    return fence.running ? fence.running_since : FOREVER;
}

uint64_t fence_next(void) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    return fence.begun + 1;
}

bool fence_has_passed(uint64_t number) {
    MUTEX_SCOPE(&fence.monitor.mutex);
    return fence.passed >= number;
}
