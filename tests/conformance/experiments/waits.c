// Which calls wait for running kernels, and what outlives a context.
#include "tests/conformance/experiments/experiment.h"

struct interference {
    const char *name;
    CUresult (*call)(CUdeviceptr address, size_t size);
    bool hits_the_kernels_memory;
    bool on_ordinary_memory;
};

static CUresult downgrade(CUdeviceptr address, size_t size) {
    return vmm_set_access(address, size, READ_ONLY);
}

static CUresult free_memory(CUdeviceptr address, size_t size) {
    (void)size;
    return cuMemFree(address);
}

static void interfere(int channel, const void *argument) {
    (void)channel;
    const struct interference *interference = argument;
    kernels_open();
    size_t size = SHARED_SIZE;
    CUdeviceptr read = vmm_map_new(1, size);
    CUdeviceptr other =
        interference->on_ordinary_memory ? gpu_allocate(size) : vmm_map_new(1, size);
    pattern_upload(read, size, 1);
    CUstream stream = gpu_stream();
    struct watch *watch = watch_launch(read, 1, stream);
    bool started = watch_await_start(watch, stream, 2);

    double start = clock_seconds();
    CUresult result =
        interference->call(interference->hits_the_kernels_memory ? read : other, size);
    double elapsed = clock_seconds() - start;
    bool waited = watch->expired;
    CUresult ending = cuStreamSynchronize(stream);
    say("%s, with a kernel of 1 s %s", interference->name, started ? "running" : "still queued");
    say("  %s after %.2f ms; it waited for the kernel: %s", result_brief(result), elapsed * 1e3,
        yes_or_no(waited));
    say("  the kernel: %s; it read a wrong value: %s", result_brief(ending),
        yes_or_no(watch->changed));
}

void experiment_remap_waits(void) {
    static const struct interference interferences[] = {
        {"making the memory that it reads read-only", downgrade, true, false},
        {"unmapping other memory", cuMemUnmap, false, false},
        {"unmapping the memory that it reads", cuMemUnmap, true, false},
    };
    for (size_t i = 0; i < COUNT_OF(interferences); i++)
        trial_run(interfere, &interferences[i]);
}

void experiment_free_waits(void) {
    trial_run(interfere, &(struct interference){"freeing other memory", free_memory, false, true});
}

void experiment_context_reset(void) {
    gpu_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(2, page);
    pattern_upload(address, 2 * page, 1);
    REQUIRE_CUDA(vmm_set_access(address + page, page, READ_ONLY));
    REQUIRE_CUDA(cuDevicePrimaryCtxReset(gpu_device()));
    kernels_open();

    for (size_t i = 0; i < 2; i++) {
        unsigned long long access = 0;
        uint32_t word = 0;
        CUresult asked = vmm_get_access(address + i * page, &access);
        CUresult copied = cuMemcpyDtoH(&word, address + i * page, sizeof word);
        say("the %s mapping: access query %s, flags %llu; copy %s; bytes intact: %s",
            i ? "read-only" : "writable", result_brief(asked), access, result_brief(copied),
            yes_or_no(word == pattern_from(1, i * page)));
    }
    say_result("a kernel that writes the writable one", fill_run(address, page, 2));
}
