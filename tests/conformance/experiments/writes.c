// Writes of every kind into memory that this process has imported read-only.
#include "tests/conformance/experiments/experiment.h"

#include <stdlib.h>
#include <string.h>

struct write {
    const char *name;
    CUresult (*issue)(CUdeviceptr target, size_t size);
    size_t size;
};

struct attempt {
    const struct write *write;
    int descriptor;
};

static CUresult copy_from_pageable(CUdeviceptr target, size_t size) {
    void *source = calloc(1, size);
    REQUIRE(source);
    CUresult result = cuMemcpyHtoD(target, source, size);
    free(source);
    return result;
}

static CUresult copy_from_pinned(CUdeviceptr target, size_t size) {
    return cuMemcpyHtoDAsync(target, memset(gpu_allocate_pinned(size), 0, size), size, NULL);
}

static CUresult copy_from_device(CUdeviceptr target, size_t size) {
    CUdeviceptr source = gpu_allocate(size);
    pattern_upload(source, size, 0);
    return cuMemcpyDtoD(target, source, size);
}

static CUresult fill(CUdeviceptr target, size_t size) {
    return cuMemsetD8(target, 0, size);
}

static CUresult write_value(CUdeviceptr target, size_t size) {
    (void)size;
    return cuStreamWriteValue32(NULL, target, 0, CU_STREAM_WRITE_VALUE_DEFAULT);
}

static CUresult launch_kernel(CUdeviceptr target, size_t size) {
    return fill_launch(target, size, 0, NULL);
}

static void attempt_write(int channel, const void *argument) {
    (void)channel;
    const struct attempt *attempt = argument;
    kernels_open();
    CUdeviceptr target = shared_map(attempt->descriptor, READ_ONLY), own = gpu_allocate(MIB);
    CUresult issued = attempt->write->issue(target, attempt->write->size);
    CUresult synchronised = cuCtxSynchronize();
    say("  call: %s; next synchronise: %s; a later kernel: %s", result_brief(issued),
        result_brief(synchronised), result_brief(fill_run(own, MIB, 0)));
}

static void try_writes(const struct write *writes, size_t count) {
    struct attempt attempt;
    struct child owner = owner_start(&attempt.descriptor);
    for (size_t i = 0; i < count; i++) {
        attempt.write = &writes[i];
        say("%s, %zu bytes", writes[i].name, writes[i].size);
        trial_run(attempt_write, &attempt);
        bool intact = owner_sees_pattern(owner);
        say("  the owner's bytes are unchanged: %s", yes_or_no(intact));
        if (!intact) {
            child_kill(owner);
            owner = owner_start(&attempt.descriptor);
        }
    }
    child_kill(owner);
}

void experiment_host_writes(void) {
    // The driver takes different paths for small and large copies.
    static const struct write writes[] = {
        {"copy from pageable memory", copy_from_pageable, 64},
        {"copy from pageable memory", copy_from_pageable, 4 * MIB},
        {"copy from pinned memory", copy_from_pinned, 64},
        {"copy from pinned memory", copy_from_pinned, 4 * MIB},
        {"copy from device memory", copy_from_device, 4 * MIB},
        {"memset", fill, 4 * MIB},
        {"stream write value", write_value, 4},
    };
    try_writes(writes, COUNT_OF(writes));
}

void experiment_kernel_write(void) {
    try_writes(&(struct write){"kernel", launch_kernel, 4 * MIB}, 1);
}
