#include "tests/bench/probe/probe.h"

#include "shim/base/embed.h"
#include "tests/support/pattern.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

EMBED_TEXT(bench_kernels, "tests/bench/probe/kernels.ptx");

void report(const char *name, double value) {
    printf("%s %.12g\n", name, value);
    fflush(stdout);
}

static int compare(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}

size_t parse_mib(const char *text) {
    char *end;
    size_t count = strtoul(text, &end, 10);
    if (end == text || *end || count > SIZE_MAX / MIB)
        fatal("'%s' is not a number of MiB", text);
    return count * MIB;
}

struct weightpool_counters counters(void) {
    struct weightpool_counters values = {0};
    REQUIRE(WEIGHTPOOL_READ_COUNTERS(&values) == 0);
    return values;
}

double own_memory(void) {
    char text[4096] = "";
    FILE *status = fopen("/proc/self/status", "re");
    REQUIRE(status && fread(text, 1, sizeof text - 1, status) > 0);
    fclose(status);
    const char *line = strstr(text, "RssAnon:");
    REQUIRE(line);
    return 1024 * strtod(line + strlen("RssAnon:"), NULL);
}

void stay(void) {
    report("staying", 1);
    for (;;)
        pause();
}

CUdeviceptr load_noise(size_t size) {
    const size_t chunk = 16 * MIB;
    char *bytes = malloc(chunk);
    REQUIRE(bytes && size % chunk == 0);
    CUdeviceptr address = gpu_allocate(size);
    for (size_t offset = 0; offset < size; offset += chunk) {
        pattern_fill((void *)bytes, 1, offset, chunk);
        REQUIRE_CUDA(cuMemcpyHtoD(address + offset, bytes, chunk));
    }
    free(bytes);
    REQUIRE_CUDA(cuCtxSynchronize());
    return address;
}

CUfunction kernel(const char *name) {
    static CUmodule module;
    if (!module)
        REQUIRE_CUDA(cuModuleLoadData(&module, bench_kernels));
    CUfunction function;
    REQUIRE_CUDA(cuModuleGetFunction(&function, module, name));
    return function;
}
