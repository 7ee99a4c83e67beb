// The longest that a serving thread is held up while its weights are settled.
#include "tests/bench/probe/probe.h"

#include <pthread.h>
#include <stdatomic.h>

#define BARE_SECONDS 2
#define PATIENCE_SECONDS 60

static atomic_bool shared;

// On a thread of its own, because reading the counters waits for the settle.
static void *watch(void *bytes) {
    while (counters().shared_bytes < *(const size_t *)bytes)
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    shared = true;
    return NULL;
}

// WRITTEN_MIB in the middle of each 64 MiB are a cache, so those extents have to be cut.
void job_stall(char **arguments) {
    const size_t size = parse_mib(arguments[0]), written = parse_mib(arguments[1]);
    REQUIRE(written <= 32 * MIB);
    gpu_open();
    CUstream stream = gpu_stream();
    CUfunction function = kernel("four_pointers");
    const CUdeviceptr cache = gpu_allocate(16 * MIB), weights = load_noise(size);
    size_t shareable = size;
    for (size_t offset = 32 * MIB; written && offset < size; offset += 64 * MIB) {
        REQUIRE_CUDA(cuMemsetD8(weights + offset, 0, written));
        shareable -= written;
    }
    REQUIRE_CUDA(cuCtxSynchronize());

    CUdeviceptr pointers[] = {weights, weights + MIB, cache, cache + MIB};
    void *parameters[] = {pointers, pointers + 1, pointers + 2, pointers + 3};
    pthread_t watcher;
    REQUIRE(!WEIGHTPOOL_PRESENT() || pthread_create(&watcher, NULL, watch, &shareable) == 0);
    double longest = 0;
    const double began = clock_seconds();
    for (bool first = true, settled = false; !settled; first = false) {
        const double start = clock_seconds();
        REQUIRE_CUDA(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL));
        const double end = clock_seconds();
        if (!first && end - start > longest)
            longest = end - start;
        // The queue is empty, so a drain adds next to nothing.
        REQUIRE_CUDA(cuStreamSynchronize(stream));
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        REQUIRE(end - began < PATIENCE_SECONDS);
        settled = WEIGHTPOOL_PRESENT() ? shared : end - began > BARE_SECONDS;
    }
    report("stall", longest);
}
