// Loads weights through one door of interception, reads them back, and prints the bytes that it
// then shares. It uses weightpool.h, and runs without the preload too.
//
//     load DOOR MIB SEED [stay]
#include "tests/support/gpu.h"
#include "tests/support/pattern.h"
#include "tests/support/require.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weightpool.h>

#define PIECE (2 * MIB)

struct calls {
    PFN_cuMemAlloc_v3020 allocate;
    PFN_cuMemcpyHtoD_v3020 upload;
};

static void *driver_symbol(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(driver);
    return dlsym(driver, name);
}

static struct calls from_old_resolver(PFN_cuGetProcAddress_v11030 resolve) {
    struct calls calls;
    REQUIRE_CUDA(resolve("cuMemAlloc", (void **)&calls.allocate, 11030, 0));
    REQUIRE_CUDA(resolve("cuMemcpyHtoD", (void **)&calls.upload, 11030, 0));
    return calls;
}

static struct calls from_resolver(PFN_cuGetProcAddress_v12000 resolve, cuuint64_t flags) {
    struct calls calls;
    REQUIRE_CUDA(resolve("cuMemAlloc", (void **)&calls.allocate, 12000, flags, NULL));
    REQUIRE_CUDA(resolve("cuMemcpyHtoD", (void **)&calls.upload, 12000, flags, NULL));
    return calls;
}

static void *resolved_resolver(int version) {
    void *resolver;
    REQUIRE_CUDA(cuGetProcAddress("cuGetProcAddress", &resolver, version, 0, NULL));
    return resolver;
}

static struct calls open_door(const char *door) {
    if (strcmp(door, "linked") == 0)
        return (struct calls){cuMemAlloc, cuMemcpyHtoD};
    if (strcmp(door, "dlsym") == 0)
        return (struct calls){driver_symbol("cuMemAlloc_v2"), driver_symbol("cuMemcpyHtoD_v2")};
    if (strcmp(door, "dlsym-default") == 0)
        return (struct calls){dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"),
                              dlsym(RTLD_DEFAULT, "cuMemcpyHtoD_v2")};
    if (strcmp(door, "dlsym-per-thread") == 0)
        return (struct calls){driver_symbol("cuMemAlloc_v2"),
                              driver_symbol("cuMemcpyHtoD_v2_ptds")};
    if (strcmp(door, "old-resolver") == 0)
        return from_old_resolver(driver_symbol("cuGetProcAddress"));
    if (strcmp(door, "resolver") == 0)
        return from_resolver(driver_symbol("cuGetProcAddress_v2"), 0);
    if (strcmp(door, "resolver-per-thread") == 0)
        return from_resolver(cuGetProcAddress, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    if (strcmp(door, "resolved-old-resolver") == 0)
        return from_old_resolver(resolved_resolver(11030));
    if (strcmp(door, "resolved-resolver") == 0)
        return from_resolver(resolved_resolver(12000), 0);
    fatal("unknown door %s", door);
}

int main(int argc, char **argv) {
    static unsigned char expected[PIECE], actual[PIECE];
    if (argc < 4)
        fatal("usage: load DOOR MIB SEED [stay]");
    size_t size = strtoull(argv[2], NULL, 10) * MIB;
    uint64_t seed = strtoull(argv[3], NULL, 10);
    struct calls calls = open_door(argv[1]);
    gpu_open();

    CUdeviceptr weights;
    REQUIRE_CUDA(calls.allocate(&weights, size));
    for (size_t offset = 0; offset < size; offset += PIECE) {
        pattern_fill(expected, seed, offset, PIECE);
        REQUIRE_CUDA(calls.upload(weights + offset, expected, PIECE));
    }
    int64_t shared = WEIGHTPOOL_COMMIT();
    for (size_t offset = 0; offset < size; offset += PIECE) {
        pattern_fill(expected, seed, offset, PIECE);
        REQUIRE_CUDA(cuMemcpyDtoH(actual, weights + offset, PIECE));
        REQUIRE(memcmp(actual, expected, PIECE) == 0);
    }
    printf("%" PRId64 "\n", shared);
    REQUIRE(fflush(stdout) == 0);
    if (argc > 4)
        pause(); // until it is killed
    return 0;
}
