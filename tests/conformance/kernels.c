#include "tests/conformance/kernels.h"

#include "shim/base/embed.h"
#include "tests/support/clock.h"
#include "tests/support/gpu.h"
#include "tests/support/require.h"

#include <stdlib.h>
#include <string.h>

EMBED_TEXT(conformance_kernels_ptx, "tests/conformance/kernels.ptx");

enum {
    THREADS_PER_BLOCK = 256
};

struct verdict {
    uint32_t ran, differs;
};

struct kernels kernels;
static struct verdict *verdict; // pinned

void kernels_load(void) {
    CUmodule module;
    REQUIRE_CUDA(cuModuleLoadData(&module, conformance_kernels_ptx));
    // All at once: loading a kernel lazily may wait for one that is running.
    REQUIRE_CUDA(cuModuleGetFunction(&kernels.fill, module, "pattern_fill"));
    REQUIRE_CUDA(cuModuleGetFunction(&kernels.compare, module, "pattern_compare"));
    REQUIRE_CUDA(cuModuleGetFunction(&kernels.watch, module, "watch"));
    REQUIRE_CUDA(cuModuleGetFunction(&kernels.add_arguments, module, "add_arguments"));
    REQUIRE_CUDA(cuModuleGetFunction(&kernels.do_nothing, module, "do_nothing"));
    verdict = gpu_allocate_pinned(sizeof *verdict);
}

CUcontext kernels_open(void) {
    CUcontext context = gpu_open();
    kernels_load();
    return context;
}

const char *kernels_text(void) {
    return conformance_kernels_ptx;
}

CUresult kernel_launch_single(CUfunction kernel, CUstream stream, void **arguments) {
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

static CUresult launch_per_word(CUfunction kernel, uint32_t count, CUstream stream,
                                void **arguments) {
    unsigned blocks = (count + THREADS_PER_BLOCK - 1) / THREADS_PER_BLOCK;
    return cuLaunchKernel(kernel, blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, stream, arguments,
                          NULL);
}

uint32_t pattern_from(uint32_t seed, size_t offset) {
    return seed + (uint32_t)(offset / sizeof(uint32_t)) * 2654435761U;
}

void pattern_make(void *memory, size_t size, uint32_t seed) {
    uint32_t *words = memory;
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = pattern_from(seed, i * sizeof *words);
}

bool pattern_matches(const void *memory, size_t size, uint32_t seed) {
    const uint32_t *words = memory;
    for (size_t i = 0; i < size / sizeof *words; i++)
        if (words[i] != pattern_from(seed, i * sizeof *words))
            return false;
    return true;
}

void pattern_upload(CUdeviceptr address, size_t size, uint32_t seed) {
    void *memory = malloc(size);
    REQUIRE(memory);
    pattern_make(memory, size, seed);
    REQUIRE_CUDA(cuMemcpyHtoD(address, memory, size));
    REQUIRE_CUDA(cuCtxSynchronize());
    free(memory);
}

bool copy_sees_pattern(CUdeviceptr address, size_t size, uint32_t seed) {
    void *memory = calloc(1, size);
    REQUIRE(memory);
    REQUIRE_CUDA(cuMemcpyDtoH(memory, address, size));
    bool matches = pattern_matches(memory, size, seed);
    free(memory);
    return matches;
}

bool kernel_sees_pattern(CUdeviceptr address, size_t size, uint32_t seed) {
    uint32_t count = size / sizeof(uint32_t);
    *verdict = (struct verdict){0};
    REQUIRE_CUDA(launch_per_word(kernels.compare, count, NULL,
                                 (void *[]){&verdict, &address, &count, &seed}));
    REQUIRE_CUDA(cuStreamSynchronize(NULL));
    REQUIRE(verdict->ran);
    return !verdict->differs;
}

CUresult fill_launch(CUdeviceptr address, size_t size, uint32_t seed, CUstream stream) {
    uint32_t count = size / sizeof(uint32_t);
    return launch_per_word(kernels.fill, count, stream, (void *[]){&address, &count, &seed});
}

CUresult fill_run(CUdeviceptr address, size_t size, uint32_t seed) {
    CUresult launched = fill_launch(address, size, seed, NULL);
    return launched != CUDA_SUCCESS ? launched : cuCtxSynchronize();
}

struct watch *watch_launch(CUdeviceptr address, double seconds, CUstream stream) {
    struct watch *watch = gpu_allocate_pinned(sizeof *watch);
    memset(watch, 0, sizeof *watch);
    uint64_t nanoseconds = (uint64_t)(seconds * 1e9);
    REQUIRE_CUDA(
        kernel_launch_single(kernels.watch, stream, (void *[]){&watch, &address, &nanoseconds}));
    return watch;
}

bool watch_await_start(struct watch *watch, CUstream stream, double seconds) {
    double deadline = clock_seconds() + seconds;
    while (!watch->started && clock_seconds() < deadline) {
        cuStreamQuery(stream); // a driver may hold work back until someone asks about it
        clock_pause();
    }
    return watch->started;
}

void cusim_kernel_pattern_fill(void **params) {
    uint32_t count = *(uint32_t *)params[1];
    pattern_make(*(void **)params[0], count * sizeof(uint32_t), *(uint32_t *)params[2]);
}

void cusim_kernel_pattern_compare(void **params) {
    struct verdict *result = *(struct verdict **)params[0];
    uint32_t count = *(uint32_t *)params[2];
    result->ran = 1;
    if (!pattern_matches(*(void **)params[1], count * sizeof(uint32_t), *(uint32_t *)params[3]))
        result->differs = 1;
}

void cusim_kernel_watch(void **params) {
    struct watch *watch = *(struct watch **)params[0];
    const volatile uint32_t *word = *(uint32_t **)params[1];
    double deadline = clock_seconds() + (double)*(uint64_t *)params[2] / 1e9;
    uint32_t first = *word;
    watch->started = 1;
    do {
        if (*word != first)
            watch->changed = 1;
        if (watch->release)
            return;
        clock_pause();
    } while (clock_seconds() < deadline);
    watch->expired = 1;
}

void cusim_kernel_add_arguments(void **params) {
    const uint64_t *triple = params[3];
    **(uint64_t **)params[1] = triple[0] + triple[1] + triple[2] + *(uint8_t *)params[0] +
                               *(uint16_t *)params[2] + *(uint32_t *)params[4];
}
