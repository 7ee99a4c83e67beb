// The longest that a serving thread is held up while a replica joins, and its weights are sealed.
#include "tests/bench/probe/probe.h"

#include <signal.h>

static volatile sig_atomic_t joined;

static void note_joined(int number) {
    (void)number;
    joined = true;
}

// WRITTEN_MIB in the middle of each 64 MiB are a cache, so those extents have to be cut.
static CUdeviceptr load_with_caches(char **arguments) {
    const size_t size = parse_mib(arguments[0]), written = parse_mib(arguments[1]);
    REQUIRE(written <= 32 * MIB);
    const CUdeviceptr weights = load_noise(size);
    for (size_t offset = 32 * MIB; written && offset < size; offset += 64 * MIB)
        REQUIRE_CUDA(cuMemsetD8(weights + offset, 0, written));
    REQUIRE_CUDA(cuCtxSynchronize());
    return weights;
}

void job_join(char **arguments) {
    gpu_open();
    load_with_caches(arguments);
    report("uploaded", (double)counters().uploaded_bytes);
}

// Serves until SIGUSR1.
void job_stall(char **arguments) {
    gpu_open();
    CUstream stream = gpu_stream();
    CUfunction function = kernel("four_pointers");
    const CUdeviceptr cache = gpu_allocate(16 * MIB), weights = load_with_caches(arguments);
    CUdeviceptr pointers[] = {weights, weights + MIB, cache, cache + MIB};
    void *parameters[] = {pointers, pointers + 1, pointers + 2, pointers + 3};
    REQUIRE(signal(SIGUSR1, note_joined) != SIG_ERR);
    double longest = 0;
    for (bool first = true; !joined; first = false) {
        const double start = clock_seconds();
        REQUIRE_CUDA(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL));
        const double end = clock_seconds();
        // The queue is empty, so a drain adds next to nothing.
        REQUIRE_CUDA(cuStreamSynchronize(stream));
        if (first)
            report("serving", 1);
        else if (end - start > longest)
            longest = end - start;
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    report("stall", longest);
}
