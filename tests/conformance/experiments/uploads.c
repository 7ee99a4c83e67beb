// Whether staging a loader's pageable uploads ourselves would make them faster.
#include "tests/conformance/experiments/experiment.h"
#include "tests/conformance/thread.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (256 * MIB)
#define CHUNK (4 * MIB)

enum {
    MOST_THREADS = 8
};

struct part {
    CUdeviceptr target;
    const char *source;
    size_t size;
    char *pinned[2];
    CUstream streams[2];
};

// One buffer is filled while the other is on its way.
static CUresult stage(void *argument) {
    const struct part *part = argument;
    for (size_t done = 0, turn = 0; done < part->size; done += CHUNK, turn ^= 1) {
        REQUIRE_CUDA(cuStreamSynchronize(part->streams[turn]));
        memcpy(part->pinned[turn], part->source + done, CHUNK);
        REQUIRE_CUDA(
            cuMemcpyHtoDAsync(part->target + done, part->pinned[turn], CHUNK, part->streams[turn]));
    }
    return CUDA_SUCCESS;
}

// With no threads it is one pageable copy. The file is in the page cache, and mapped afresh.
static void say_upload(int file, CUdeviceptr target, size_t count) {
    struct part parts[MOST_THREADS];
    struct thread threads[MOST_THREADS];
    char *source = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, file, 0);
    REQUIRE(source != MAP_FAILED);
    for (size_t i = 0; i < count; i++) {
        parts[i] = (struct part){target + i * SIZE / count,
                                 source + i * SIZE / count,
                                 SIZE / count,
                                 {gpu_allocate_pinned(CHUNK), gpu_allocate_pinned(CHUNK)},
                                 {gpu_stream(), gpu_stream()}};
        threads[i] = (struct thread){.run = stage, .argument = &parts[i]};
    }
    REQUIRE_CUDA(fill_run(target, SIZE, 2));
    const double start = clock_seconds();
    if (!count)
        REQUIRE_CUDA(cuMemcpyHtoD(target, source, SIZE));
    for (size_t i = 0; i < count; i++)
        thread_start(&threads[i]);
    for (size_t i = 0; i < count; i++)
        REQUIRE_CUDA(thread_join(&threads[i]));
    REQUIRE_CUDA(cuCtxSynchronize());
    const double speed = SIZE / (clock_seconds() - start) / 1e9;
    REQUIRE(kernel_sees_pattern(target, SIZE, 1));
    if (count)
        say("staged through pinned buffers by %zu threads: %.1f GB/s", count, speed);
    else
        say("one pageable copy: %.1f GB/s", speed);
    munmap(source, SIZE);
}

void experiment_uploads(void) {
    FILE *file = tmpfile();
    REQUIRE(file && ftruncate(fileno(file), SIZE) == 0);
    void *bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    REQUIRE(bytes != MAP_FAILED);
    pattern_make(bytes, SIZE, 1);
    munmap(bytes, SIZE);
    kernels_open();
    const CUdeviceptr target = gpu_allocate(SIZE);
    static const size_t counts[] = {0, 1, 4, MOST_THREADS};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        say_upload(fileno(file), target, counts[i]);
    fclose(file);
}
