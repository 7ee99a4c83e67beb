// The speed of digests on the GPU and by reading back, beside that of a copy on the GPU, and of
// a whole settle.
#include "tests/bench/probe/probe.h"

#include "shim/digest/digest.h"

#include <dlfcn.h>
#include <stdlib.h>

#define PAGE (2 * MIB)

// Prints the seconds of the second run, when all is warm.
#define TIME(name, statement)                                                                      \
    for (int run = 0; run < 2; run++) {                                                            \
        const double start = clock_seconds();                                                      \
        REQUIRE_CUDA(statement);                                                                   \
        REQUIRE_CUDA(cuStreamSynchronize(stream));                                                 \
        if (run)                                                                                   \
            report(name, clock_seconds() - start);                                                 \
    }

void job_digests(char **arguments) {
    const size_t size = parse_mib(arguments[0]), count = size / PAGE;
    gpu_open();
    REQUIRE(!driver_bind(dlopen(DRIVER_LIBRARY, RTLD_NOW), dlsym));
    CUstream stream = gpu_stream();
    const CUdeviceptr weights = load_noise(size), copy = gpu_allocate(size);
    CUdeviceptr *addresses = calloc(count, sizeof *addresses);
    struct page_facts *on_gpu = calloc(count, sizeof *on_gpu),
                      *on_host = calloc(count, sizeof *on_host);
    REQUIRE(addresses && on_gpu && on_host);
    for (size_t i = 0; i < count; i++)
        addresses[i] = weights + i * PAGE;
    const struct gpu_pages pages = {addresses, count, PAGE, digest_host_seed(), stream};

    struct digest_kernel digester;
    struct failure failure;
    const double began = clock_seconds();
    if (!digest_kernel_load(&digester, stream, &failure))
        fatal("%s", failure.text);
    report("load", clock_seconds() - began);
    TIME("copy", cuMemcpyDtoDAsync(copy, weights, size, stream))
    TIME("kernel", digest_kernel_run(&digester, pages, on_gpu))
    TIME("read_back", digest_by_reading_back(pages, on_host))
    for (size_t i = 0; i < count; i++)
        REQUIRE(digest_equal(on_gpu[i].digest, on_host[i].digest));
    free(addresses);
    free(on_gpu);
    free(on_host);
}

// A first load, with a kernel before its settle, as an engine's warm-up is.
void job_settle(char **arguments) {
    const size_t size = parse_mib(arguments[0]);
    gpu_open();
    CUfunction warm_up = kernel("four_pointers");
    const double began = clock_seconds();
    CUdeviceptr weights = load_noise(size), nothing = 0;
    report("uploads", clock_seconds() - began);
    void *parameters[] = {&nothing, &nothing, &nothing, &nothing};
    REQUIRE_CUDA(cuLaunchKernel(warm_up, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL));
    const double start = clock_seconds();
    REQUIRE(WEIGHTPOOL_COMMIT() >= 0);
    report("settle", clock_seconds() - start);
    REQUIRE(counters().shared_bytes == size);
    REQUIRE_CUDA(cuMemFree(weights));
}
