// A thread that works in the context of the thread that starts it.
#pragma once

#include <cuda.h>
#include <pthread.h>

struct thread {
    // Set by the caller.
    CUresult (*run)(void *argument);
    void *argument;
    CUstreamCaptureMode capture_mode; // global, the driver's default, if left out

    CUcontext context;
    CUresult result;
    pthread_t id;
};

// The structure must stay in place until the thread is joined.
void thread_start(struct thread *thread);
CUresult thread_join(struct thread *thread);
// Starts and joins.
CUresult thread_run(struct thread thread);

// A `run` that needs no argument.
CUresult synchronise_context(void *unused);
