// Loads a file as engines do: from a mapping, a copy and a wait for each tensor.
#include "tests/bench/probe/probe.h"
#include "tests/bench/sink.h"
#include "tests/support/pattern.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// The tensors of one layer, which are repeated to the end of the file.
static const struct layout {
    const char *name;
    size_t sizes[10];
} layouts[] = {
    {"none", {0}},
    {"whole", {SIZE_MAX}},
    // Llama with 8 billion parameters in bf16
    {"large", {8192, 32 * MIB, 8 * MIB, 8 * MIB, 32 * MIB, 8192, 112 * MIB, 112 * MIB, 112 * MIB}},
    // and with 1.1 billion in Q8_0
    {"small", {8192, 4456448, 557056, 557056, 4456448, 8192, 12255232, 12255232, 12255232}},
};

struct model {
    const char *bytes;
    size_t size;
};

// Unless it is "lazy", it is read and its page tables are filled here, outside of every figure.
static struct model map_model(const char *path, const char *how) {
    struct stat status;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status) != 0)
        fatal("cannot open %s", path);
    const size_t size = (size_t)status.st_size;
    const int sharing = strcmp(how, "private") == 0 ? MAP_PRIVATE : MAP_SHARED;
    const int filling = strcmp(how, "lazy") == 0 ? 0 : MAP_POPULATE;
    void *bytes = mmap(NULL, size, PROT_READ, sharing | filling, file, 0);
    REQUIRE(bytes != MAP_FAILED);
    close(file);
    return (struct model){bytes, size};
}

void job_write(char **arguments) {
    const size_t size = parse_mib(arguments[1]), chunk = 8 * MIB;
    int file = open(arguments[0], O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file < 0)
        fatal("cannot create %s", arguments[0]);
    void *bytes = malloc(chunk);
    REQUIRE(bytes && size % chunk == 0);
    for (size_t offset = 0; offset < size; offset += chunk) {
        pattern_fill(bytes, 1, offset, chunk);
        REQUIRE(write(file, bytes, chunk) == (ssize_t)chunk);
    }
    REQUIRE(fsync(file) == 0);
    free(bytes);
}

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static uint64_t
fold(const uint64_t *words, size_t count) {
    uint64_t folded = 0;
    for (size_t i = 0; i < count; i++)
        folded ^= words[i];
    return folded;
}

void job_read(char **arguments) {
    const struct model model = map_model(arguments[0], "shared");
    const double start = clock_seconds();
    const uint64_t folded = fold((const void *)model.bytes, model.size / sizeof folded);
    report("seconds", clock_seconds() - start);
    report("parity", (double)(folded % 2)); // so that the loop is not optimised away
}

static const struct layout *layout_of(const char *name) {
    for (size_t i = 0; i < LENGTH(layouts); i++)
        if (strcmp(layouts[i].name, name) == 0)
            return &layouts[i];
    fatal("there is no layout '%s'", name);
}

void job_load(char **arguments) {
    const struct layout *layout = layout_of(arguments[1]);
    const struct model model = map_model(arguments[0], arguments[2]);
    gpu_open();
    const double memory_before = own_memory(), start = clock_seconds();
    const CUdeviceptr address = gpu_allocate(model.size);
    const double allocated = clock_seconds();
    const size_t messages = sink_counts ? sink_counts().messages : 0;
    size_t uploads = 0;
    for (size_t offset = 0, next = 0; layout->sizes[0] && offset < model.size; uploads++) {
        const size_t left = model.size - offset;
        const size_t size = layout->sizes[next] < left ? layout->sizes[next] : left;
        REQUIRE_CUDA(
            cuMemcpyHtoDAsync(address + offset, model.bytes + offset, size, CU_STREAM_PER_THREAD));
        REQUIRE_CUDA(cuStreamSynchronize(CU_STREAM_PER_THREAD));
        offset += size;
        next = layout->sizes[next + 1] ? next + 1 : 0;
    }
    const double end = clock_seconds();
    report("seconds", end - start);
    report("upload_seconds", end - allocated);
    report("uploads", (double)uploads);
    report("memory", own_memory() - memory_before);
    if (sink_counts)
        report("requests", (double)(sink_counts().messages - messages));
    report("skipped", (double)counters().skipped_bytes);
    if (strcmp(arguments[3], "stay") == 0) {
        REQUIRE(WEIGHTPOOL_COMMIT() == (int64_t)model.size);
        stay();
    }
}
