// Ways in which weightpool calls the driver, and the facts do not.
#include "tests/conformance/experiments/experiment.h"

#include "tests/conformance/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// weightpool asks for this much, and for half as much each time that it is refused.
#define LARGEST_RESERVATION (2048 * GIB)

static CUmemAllocationProp product_properties(void) {
    CUmemAllocationProp properties = vmm_properties();
    int rdma = gpu_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    int algorithms = 0; // an old driver refuses the question
    cuDeviceGetAttribute(&algorithms, CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK,
                         gpu_device());
    properties.allocFlags.gpuDirectRDMACapable = rdma != 0;
    properties.allocFlags.usage = algorithms ? CU_MEM_CREATE_USAGE_HW_DECOMPRESS : 0;
    return properties;
}

// Returns the address of the reservation's last two handles.
static CUdeviceptr reserve_as_the_product_does(void) {
    CUdeviceptr address;
    size_t size = LARGEST_RESERVATION;
    double start = clock_seconds();
    while (cuMemAddressReserve(&address, size, vmm_page(), 0, 0) != CUDA_SUCCESS) {
        size /= 2;
        REQUIRE(size >= GIB);
    }
    say("  reserved %zu GiB in %.2f ms", size / GIB, (clock_seconds() - start) * 1e3);
    return address + size - 2 * SHARED_SIZE;
}

static void export_with_flags(int channel, const void *unused) {
    (void)unused;
    kernels_open();
    CUmemAllocationProp properties = product_properties();
    say("the exporter, with RDMA flag %d and decompression flag %d:",
        properties.allocFlags.gpuDirectRDMACapable, properties.allocFlags.usage != 0);
    CUdeviceptr address = reserve_as_the_product_does();
    vmm_handle handle;
    for (size_t offset = 0; offset < 2 * SHARED_SIZE; offset += SHARED_SIZE) {
        REQUIRE_CUDA(cuMemCreate(&handle, SHARED_SIZE, &properties, 0));
        vmm_map_at(address + offset, SHARED_SIZE, handle, READ_WRITE);
        REQUIRE_CUDA(cuMemRelease(handle));
    }
    pattern_upload(address, 2 * SHARED_SIZE, SHARED_SEED);
    say_result("  both handles read-only", vmm_set_access(address, 2 * SHARED_SIZE, READ_ONLY));
    for (size_t offset = 0; offset < 2 * SHARED_SIZE; offset += SHARED_SIZE) {
        REQUIRE_CUDA(cuMemRetainAllocationHandle(&handle, (void *)(address + offset)));
        channel_send_descriptor(channel, vmm_export(handle));
    }
    pause();
}

static void import_with_flags(int channel, const void *argument) {
    (void)channel;
    const int *descriptors = argument;
    kernels_open();
    CUdeviceptr first = reserve_as_the_product_does(), second = first + SHARED_SIZE;
    vmm_map_at(first, SHARED_SIZE, vmm_import(descriptors[0]), READ_ONLY);
    vmm_map_at(second, SHARED_SIZE, vmm_import(descriptors[1]), READ_ONLY);
    say("  a kernel reads both: %s; a copy does: %s",
        yes_or_no(kernel_sees_pattern(first, 2 * SHARED_SIZE, SHARED_SEED)),
        yes_or_no(copy_sees_pattern(first, 2 * SHARED_SIZE, SHARED_SEED)));
    if (say_result("  the first made writable", vmm_set_access(first, SHARED_SIZE, READ_WRITE)))
        say_result("  a kernel that writes it", fill_run(first, SHARED_SIZE, SHARED_SEED));
    say_result("  a kernel that writes the second", fill_run(second, SHARED_SIZE, 2));
}

static void compare_second(int channel, const void *descriptor) {
    (void)channel;
    gpu_open();
    CUdeviceptr address = shared_map(*(const int *)descriptor, READ_ONLY);
    say("another importer finds the second unchanged: %s",
        yes_or_no(copy_sees_pattern(address, SHARED_SIZE, pattern_from(SHARED_SEED, SHARED_SIZE))));
}

void experiment_product_handles(void) {
    struct child exporter = child_start(export_with_flags, NULL, PEER_SECONDS);
    int descriptors[2];
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        descriptors[i] = channel_receive_descriptor(exporter.channel);
    child_kill(exporter);
    say("an importer, after the exporter is killed:");
    trial_run(import_with_flags, descriptors);
    trial_run(compare_second, &descriptors[1]);
}

struct import {
    int descriptor;
    CUdeviceptr address;
};

static CUresult map_without_a_context(void *argument) {
    struct import *import = argument;
    vmm_handle handle, other;
    int exported;
    gpu_device();
    REQUIRE_CUDA(cuCtxSetCurrent(NULL));
    CUdeviceptr at = 0;
    bool mapped =
        say_result("  reserve", cuMemAddressReserve(&at, SHARED_SIZE, vmm_page(), 0, 0)) &&
        say_result("  create", vmm_try_create(&other, SHARED_SIZE)) &&
        say_result("  map", cuMemMap(at, SHARED_SIZE, 0, other, 0)) &&
        say_result("  release", cuMemRelease(other)) &&
        say_result("  retain", cuMemRetainAllocationHandle(&other, (void *)at)) &&
        say_result("  export", vmm_try_export(&exported, other)) &&
        say_result("  unmap", cuMemUnmap(at, SHARED_SIZE)) &&
        say_result("  import", vmm_try_import(&handle, import->descriptor)) &&
        say_result("  map the import", cuMemMap(at, SHARED_SIZE, 0, handle, 0)) &&
        say_result("  set access", vmm_set_access(at, SHARED_SIZE, READ_ONLY));
    import->address = mapped ? at : 0;
    return CUDA_SUCCESS;
}

static void say_import_is_readable(const struct import *import) {
    if (import->address)
        say("  a kernel then reads it: %s",
            yes_or_no(kernel_sees_pattern(import->address, SHARED_SIZE, SHARED_SEED)));
}

static void map_in_another_thread(int channel, const void *descriptor) {
    (void)channel;
    struct import import = {.descriptor = *(const int *)descriptor};
    kernels_open();
    thread_run((struct thread){.run = map_without_a_context, .argument = &import});
    say_import_is_readable(&import);
}

static void map_before_any_context(int channel, const void *descriptor) {
    (void)channel;
    struct import import = {.descriptor = *(const int *)descriptor};
    map_without_a_context(&import);
    kernels_open();
    say_import_is_readable(&import);
}

void experiment_no_context(void) {
    int descriptor;
    struct child owner = owner_start(&descriptor);
    say("while another thread has the primary context:");
    trial_run(map_in_another_thread, &descriptor);
    say("before the process has any context:");
    trial_run(map_before_any_context, &descriptor);
    child_kill(owner);
}

static void say_pointer(const char *kind, const void *memory) {
    unsigned type = 0, managed = 0, single_type = 0;
    void *on_host = NULL;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                        CU_POINTER_ATTRIBUTE_HOST_POINTER};
    CUresult plural = cuPointerGetAttributes(
        COUNT_OF(attributes), attributes, (void *[]){&type, &managed, &on_host}, (uintptr_t)memory);
    CUresult single = cuPointerGetAttribute(&single_type, attributes[0], (uintptr_t)memory);
    const char *host_pointer = on_host == memory ? "itself" : on_host ? "another" : "none";
    say("  %s: %s, type %u, managed %u, host pointer %s; the single query: %s, type %u", kind,
        result_brief(plural), type, managed, host_pointer, result_brief(single), single_type);
}

void experiment_pageable_pointers(void) {
    gpu_open();
    say("the GPU reaches pageable memory: %s; through the host's page tables: %s",
        yes_or_no(gpu_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)),
        yes_or_no(gpu_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)));
    FILE *file = tmpfile();
    REQUIRE(file && ftruncate(fileno(file), MIB) == 0);
    void *mapped = mmap(NULL, MIB, PROT_READ, MAP_SHARED, fileno(file), 0);
    void *heap = calloc(1, MIB);
    REQUIRE(mapped != MAP_FAILED && heap);
    CUdeviceptr target = gpu_allocate(MIB);
    for (int copied = 0; copied <= 1; copied++) {
        say(copied ? "after a copy from each:" : "untouched:");
        say_pointer("the heap", heap);
        say_pointer("a mapped file", mapped);
        REQUIRE_CUDA(cuMemcpyHtoD(target, heap, MIB));
        REQUIRE_CUDA(cuMemcpyHtoD(target, mapped, MIB));
    }
    free(heap);
    fclose(file);
}
