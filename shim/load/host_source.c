#include "shim/load/host_source.h"

#include <sched.h>

#include "shim/rules/thresholds.h"
#include "shim/sync/capture.h"
#include "shim/sync/device.h"
#include "shim/sync/lock.h"

bool host_source_is_upload(struct host_copy copy) {
    /* The plural form succeeds for memory that the driver does not know, and leaves zeros. */
    unsigned type = 0, managed = 0;
    void *on_host = NULL;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                        CU_POINTER_ATTRIBUTE_HOST_POINTER};
    /* Pinned memory can have a second address, which only the GPU can follow. */
    return copy.from && (!capture_any_open() || capture_stream_runs(copy.stream)) &&
           driver.cuPointerGetAttributes(LENGTH(attributes), attributes,
                                         (void *[]){&type, &managed, &on_host},
                                         (uintptr_t)copy.from) == CUDA_SUCCESS &&
           (type == 0 || (type == CU_MEMORYTYPE_HOST && on_host == copy.from)) && !managed;
}

static CUresult poll_briefly(CUevent event) {
    const int64_t deadline = clock_now() + SOURCE_PATIENCE;
    for (int polls = 0;; polls++) {
        bool late = clock_now() >= deadline;
        CUresult result = driver.cuEventQuery(event);
        if (result != CUDA_ERROR_NOT_READY || late)
            return result;
        if (polls < SOURCE_SPINS)
            sched_yield();
        else
            clock_sleep(1);
    }
}

/* Any other stream waits at most for the legacy stream of its context, which has to be ours. */
static bool is_idle(CUstream stream) {
    return stream != CU_STREAM_LEGACY &&
           (stream == CU_STREAM_PER_THREAD || context_is_the_only_one()) &&
           driver.cuStreamQuery(stream) == CUDA_SUCCESS && capture_safe_legacy_is_idle();
}

/* An event, because querying the legacy stream need not cover the streams that it waits for. */
bool host_source_await_final(struct host_copy copy) {
    RELAXED_CAPTURE_SCOPE;
    if (is_idle(copy.stream))
        return true;
    CUevent event = NULL;
    CUresult result = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS) {
        result = driver.cuEventRecord(event, copy.stream);
        if (result == CUDA_SUCCESS)
            result = copy.asynchronous ? poll_briefly(event) : driver.cuEventSynchronize(event);
        driver.cuEventDestroy(event);
    }
    return result == CUDA_SUCCESS;
}
