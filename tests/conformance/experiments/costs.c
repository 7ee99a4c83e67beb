// The time that sharing takes, and the speed of shared memory.
#include "tests/conformance/experiments/experiment.h"

#include <sys/resource.h>
#include <unistd.h>

enum {
    MOST_IMPORTERS = 8,
    MOST_HANDLES = 512,
    READ_ROUNDS = 5,
};

#define READ_SIZE (512 * MIB)

struct timing {
    double import, map;
};

static struct timing import_all(const int *descriptors, size_t count) {
    vmm_handle handles[MOST_HANDLES];
    size_t size = GIB / count;
    CUdeviceptr address = vmm_reserve(GIB);
    double start = clock_seconds();
    for (size_t i = 0; i < count; i++)
        handles[i] = vmm_import(descriptors[i]);
    double imported = clock_seconds();
    for (size_t i = 0; i < count; i++)
        vmm_map_at(address + i * size, size, handles[i], READ_ONLY);
    struct timing timing = {.import = imported - start, .map = clock_seconds() - imported};

    for (size_t i = 0; i < count; i++) {
        REQUIRE_CUDA(cuMemUnmap(address + i * size, size));
        REQUIRE_CUDA(cuMemRelease(handles[i]));
        close(descriptors[i]);
    }
    return timing;
}

static void serve_imports(int channel, const void *unused) {
    (void)unused;
    gpu_open();
    channel_notify(channel);
    for (;;) {
        int descriptors[MOST_HANDLES];
        size_t count;
        channel_receive(channel, &count, sizeof count);
        REQUIRE(count > 0 && count <= MOST_HANDLES);
        for (size_t i = 0; i < count; i++)
            descriptors[i] = channel_receive_descriptor(channel);
        channel_await(channel);
        struct timing timing = import_all(descriptors, count);
        channel_send(channel, &timing, sizeof timing);
    }
}

static void time_imports(const struct child *importers, size_t importer_count,
                         const int *descriptors, size_t count) {
    for (size_t i = 0; i < importer_count; i++) {
        channel_send(importers[i].channel, &count, sizeof count);
        for (size_t j = 0; j < count; j++)
            channel_send_descriptor(importers[i].channel, descriptors[j]);
    }
    for (size_t i = 0; i < importer_count; i++)
        channel_notify(importers[i].channel);

    struct timing slowest = {0};
    for (size_t i = 0; i < importer_count; i++) {
        struct timing timing;
        channel_receive(importers[i].channel, &timing, sizeof timing);
        if (timing.import + timing.map > slowest.import + slowest.map)
            slowest = timing;
    }
    say("  slowest of %zu importing at once: import %.2f ms, map and set access %.2f ms",
        importer_count, slowest.import * 1e3, slowest.map * 1e3);
}

static void time_sharing(const struct child *importers, size_t count) {
    vmm_handle handles[MOST_HANDLES];
    int descriptors[MOST_HANDLES];
    size_t size = GIB / count;
    double start = clock_seconds();
    for (size_t i = 0; i < count; i++)
        handles[i] = vmm_create(size);
    double created = clock_seconds();
    for (size_t i = 0; i < count; i++)
        descriptors[i] = vmm_export(handles[i]);
    say("%zu x %zu MiB: create %.2f ms, export %.2f ms", count, size / MIB, (created - start) * 1e3,
        (clock_seconds() - created) * 1e3);

    time_imports(importers, 1, descriptors, count);
    time_imports(importers, MOST_IMPORTERS, descriptors, count);
    for (size_t i = 0; i < count; i++) {
        REQUIRE_CUDA(cuMemRelease(handles[i]));
        close(descriptors[i]);
    }
}

void experiment_sharing_time(void) {
    struct rlimit files;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);

    struct child importers[MOST_IMPORTERS];
    for (size_t i = 0; i < MOST_IMPORTERS; i++)
        importers[i] = child_start(serve_imports, NULL, PEER_SECONDS);
    gpu_open();
    for (size_t i = 0; i < MOST_IMPORTERS; i++)
        channel_await(importers[i].channel);

    // 16 handles of 64 MiB is how weightpool cuts a GiB.
    static const size_t counts[] = {1, 16, MOST_HANDLES};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (GIB / counts[i] % vmm_page() == 0)
            time_sharing(importers, counts[i]);
    for (size_t i = 0; i < MOST_IMPORTERS; i++)
        child_kill(importers[i]);
}

static void export_pattern(int channel, const void *unused) {
    (void)unused;
    kernels_open();
    for (size_t offset = 0; offset < READ_SIZE; offset += 64 * MIB) {
        vmm_handle handle = vmm_create(64 * MIB);
        CUdeviceptr address = vmm_map(64 * MIB, handle, READ_WRITE);
        REQUIRE_CUDA(fill_run(address, 64 * MIB, pattern_from(1, offset)));
        channel_send_descriptor(channel, vmm_export(handle));
    }
    pause();
}

void say_read_speed(const char *kind, CUdeviceptr address, size_t size) {
    double best = 0;
    for (int round = 0; round < READ_ROUNDS; round++) {
        double start = clock_seconds();
        REQUIRE(kernel_sees_pattern(address, size, 1));
        double speed = (double)size / (clock_seconds() - start);
        best = speed > best ? speed : best;
    }
    say("%s: %.1f GB/s", kind, best / 1e9);
}

void experiment_read_speed(void) {
    struct child exporter = child_start(export_pattern, NULL, PEER_SECONDS);
    kernels_open();
    CUdeviceptr ordinary = gpu_allocate(READ_SIZE), imported = vmm_reserve(READ_SIZE);
    REQUIRE_CUDA(fill_run(ordinary, READ_SIZE, 1));
    for (size_t offset = 0; offset < READ_SIZE; offset += 64 * MIB)
        vmm_map_at(imported + offset, 64 * MIB,
                   vmm_import(channel_receive_descriptor(exporter.channel)), READ_ONLY);

    say("best of %d launches that read %zu MiB, timed on the host", READ_ROUNDS, READ_SIZE / MIB);
    say_read_speed("ordinary memory", ordinary, READ_SIZE);
    say_read_speed("imported read-only handles of 64 MiB", imported, READ_SIZE);
    child_kill(exporter);
}
