#include "shim/sync/drain.h"

#include <pthread.h>

#include "shim/base/thread.h"
#include "shim/sync/capture.h"
#include "shim/sync/device.h"
#include "shim/sync/gate.h"

/* A synchronise cannot be interrupted, so it runs on a thread that can be left behind. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool started, working, wanted;
    int64_t working_since;
    CUcontext contexts[MAX_CONTEXTS];
    size_t count;
    CUresult result;
} helper = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static int64_t allowance = SHORTEST_DRAIN;

static void *synchronize_on_request(void *unused) {
    pthread_mutex_lock(&helper.mutex);
    for (;;) {
        while (!helper.working)
            pthread_cond_wait(&helper.changed, &helper.mutex);
        CUresult result = CUDA_SUCCESS;
        for (size_t i = 0; i < helper.count && helper.wanted && result == CUDA_SUCCESS; i++) {
            pthread_mutex_unlock(&helper.mutex);
            result = capture_safe_synchronize(helper.contexts[i]);
            pthread_mutex_lock(&helper.mutex);
        }
        helper.result = result;
        helper.working = false;
        pthread_cond_broadcast(&helper.changed);
    }
    return unused;
}

static bool await_helper(int64_t deadline) {
    while (helper.working && condition_wait(&helper.changed, &helper.mutex, deadline)) {
    }
    return !helper.working;
}

static CUresult synchronize_all(int64_t deadline) {
    CUresult result = CUDA_ERROR_OPERATING_SYSTEM;
    MUTEX_SCOPE(&helper.mutex);
    if (!helper.started) {
        condition_init(&helper.changed);
        helper.started = thread_start("weightpool-sync", synchronize_on_request, NULL);
    }
    if (helper.started) {
        helper.count = context_list(NULL, helper.contexts);
        helper.working = helper.wanted = true;
        helper.working_since = clock_now();
        pthread_cond_broadcast(&helper.changed);
        result = await_helper(deadline) ? helper.result : RESULT_BUSY;
        helper.wanted = false;
    }
    return result;
}

int64_t drain_stuck_since(void) {
    MUTEX_SCOPE(&helper.mutex);
    return helper.working ? helper.working_since : FOREVER;
}

static CUresult adapt_allowance(CUresult result) {
    allowance = result == RESULT_BUSY ? MIN(2 * allowance, LONGEST_DRAIN)
                                      : MAX(allowance - allowance / 8, SHORTEST_DRAIN);
    return result;
}

CUresult drain_begin(void) {
    /* While the work that outlasted the last drain still runs, closing the gate would only stall.
     */
    if (capture_any_open() || drain_stuck_since() != FOREVER)
        return RESULT_BUSY;
    const int64_t deadline = clock_now() + allowance;
    CUresult result = gate_close(deadline) ? synchronize_all(deadline) : RESULT_BUSY;
    if (result != CUDA_SUCCESS)
        gate_open();
    return adapt_allowance(result);
}

CUresult drain_again(void) {
    return adapt_allowance(synchronize_all(clock_now() + allowance));
}

void drain_end(void) {
    gate_open();
}

void drain_scope_end(const CUresult *drained) {
    if (*drained == CUDA_SUCCESS)
        gate_open();
}

bool drain_once(void) {
    DRAIN_SCOPE(drained);
    return drained == CUDA_SUCCESS;
}

void drain_await_idle(void) {
    MUTEX_SCOPE(&helper.mutex);
    await_helper(clock_now() + LONGEST_DRAIN);
}
