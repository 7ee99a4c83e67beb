#include "tests/conformance/thread.h"

#include "tests/support/require.h"

static void *thread_main(void *argument) {
    struct thread *thread = argument;
    CUstreamCaptureMode mode = thread->capture_mode;
    REQUIRE_CUDA(cuCtxSetCurrent(thread->context));
    REQUIRE_CUDA(cuThreadExchangeStreamCaptureMode(&mode));
    thread->result = thread->run(thread->argument);
    return NULL;
}

void thread_start(struct thread *thread) {
    REQUIRE_CUDA(cuCtxGetCurrent(&thread->context));
    REQUIRE(pthread_create(&thread->id, NULL, thread_main, thread) == 0);
}

CUresult thread_join(struct thread *thread) {
    REQUIRE(pthread_join(thread->id, NULL) == 0);
    return thread->result;
}

CUresult thread_run(struct thread thread) {
    thread_start(&thread);
    return thread_join(&thread);
}

CUresult synchronise_context(void *unused) {
    (void)unused;
    return cuCtxSynchronize();
}
