// A handle of host memory behind one of device memory, in one reservation.
#include "tests/conformance/experiments/experiment.h"

#include <stdlib.h>

#define HALF (64 * MIB)

struct place {
    const char *name;
    CUmemLocationType type;
    CUdevice_attribute offered;
};

static const struct place places[] = {
    {"HOST", CU_MEM_LOCATION_TYPE_HOST,
     CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED},
    {"HOST_NUMA, node 0", CU_MEM_LOCATION_TYPE_HOST_NUMA,
     CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED},
    {"DEVICE, as a control", CU_MEM_LOCATION_TYPE_DEVICE,
     CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED},
};

static CUresult create(vmm_handle *handle, const struct place *place, bool exportable) {
    CUmemAllocationProp properties = vmm_properties();
    properties.location = (CUmemLocation){.type = place->type, .id = 0};
    if (!exportable)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    return cuMemCreate(handle, HALF, &properties, 0);
}

// Returns the address of both halves, or 0 after saying which step was refused.
static CUdeviceptr map_behind_device_memory(const struct place *place) {
    CUdeviceptr address = vmm_reserve(2 * HALF);
    vmm_map_at(address, HALF, vmm_create(HALF), READ_WRITE);
    vmm_handle handle;
    double start = clock_seconds();
    if (!say_result("  create", create(&handle, place, false)) ||
        !say_result("  map", cuMemMap(address + HALF, HALF, 0, handle, 0)) ||
        !say_result("  set access", vmm_set_access(address + HALF, HALF, READ_WRITE)))
        return 0;
    say("  those three took %.2f ms for %zu MiB", (clock_seconds() - start) * 1e3, HALF / MIB);
    return address;
}

// `issued` is the result of a call that writes the pattern of `seed` into both halves.
static void say_written(const char *how, CUresult issued, CUdeviceptr address, uint32_t seed) {
    CUresult result = issued == CUDA_SUCCESS ? cuCtxSynchronize() : issued;
    say("  %s: %s; bytes right: %s", how, result_brief(result),
        yes_or_no(result == CUDA_SUCCESS && kernel_sees_pattern(address, 2 * HALF, seed)));
}

static CUresult replay_fill_and_copy(CUdeviceptr target, CUdeviceptr source, uint32_t seed) {
    CUstream stream = gpu_stream();
    CUgraph graph;
    CUgraphExec executable;
    REQUIRE_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    REQUIRE_CUDA(fill_launch(source, 2 * HALF, seed, stream));
    CUresult copied = cuMemcpyDtoDAsync(target, source, 2 * HALF, stream);
    CUresult result = cuStreamEndCapture(stream, &graph);
    if (copied != CUDA_SUCCESS)
        return copied;
    if (result == CUDA_SUCCESS)
        result = cuGraphInstantiate(&executable, graph, 0);
    return result == CUDA_SUCCESS ? cuGraphLaunch(executable, stream) : result;
}

static void try_copies(CUdeviceptr address) {
    CUdeviceptr other = gpu_allocate(2 * HALF);
    void *pinned = gpu_allocate_pinned(2 * HALF);
    pattern_make(pinned, 2 * HALF, 3);
    say_written("a copy from the host", cuMemcpyHtoD(address, pinned, 2 * HALF), address, 3);
    REQUIRE_CUDA(fill_run(other, 2 * HALF, 4));
    say_written("a copy from the device", cuMemcpyDtoD(address, other, 2 * HALF), address, 4);
    CUresult result = cuMemcpyDtoH(pinned, address, 2 * HALF);
    say("  a copy to the host: %s; bytes right: %s", result_brief(result),
        yes_or_no(pattern_matches(pinned, 2 * HALF, 4)));
    say_result("  a memset", cuMemsetD8(address, 0, 2 * HALF));
    REQUIRE_CUDA(cuCtxSynchronize());
    say_written("a graph that fills it and copies it out", replay_fill_and_copy(other, address, 5),
                other, 5);
}

static void try_export(const struct place *place) {
    vmm_handle handle, imported;
    int descriptor;
    if (!say_result("  create for export", create(&handle, place, true)) ||
        !say_result("  export", vmm_try_export(&descriptor, handle)) ||
        !say_result("  import", vmm_try_import(&imported, descriptor)))
        return;
    REQUIRE_CUDA(fill_run(vmm_map(HALF, handle, READ_WRITE), HALF, 6));
    say("  the import, read-only, has the bytes: %s",
        yes_or_no(kernel_sees_pattern(vmm_map(HALF, imported, READ_ONLY), HALF, 6)));
}

static void try_use(int channel, const void *argument) {
    (void)channel;
    const struct place *place = argument;
    kernels_open();
    int offered = 0;
    cuDeviceGetAttribute(&offered, place->offered, gpu_device()); // an old driver refuses
    say("  the device's attribute offers it: %s", yes_or_no(offered));
    CUdeviceptr address = map_behind_device_memory(place);
    if (!address)
        return;
    unsigned type = 0;
    cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address + HALF);
    say("  a pointer query gives memory type %u (1 is host, 2 is device)", type);
    say_written("a kernel", fill_launch(address, 2 * HALF, 1, NULL), address, 1);
    REQUIRE_CUDA(fill_run(address + HALF, HALF, 1));
    say_read_speed("  a kernel reads the second half", address + HALF, HALF);
    try_copies(address);
    try_export(place);
}

static CUdeviceptr filled_halves(const struct place *place) {
    kernels_open();
    CUdeviceptr address = map_behind_device_memory(place);
    if (!address)
        child_skip("the driver refused that step");
    REQUIRE_CUDA(fill_run(address, 2 * HALF, 1));
    return address;
}

static void try_read_only(int channel, const void *place) {
    (void)channel;
    CUdeviceptr address = filled_halves(place);
    if (!say_result("  both read-only in one call", vmm_set_access(address, 2 * HALF, READ_ONLY)))
        REQUIRE_CUDA(vmm_set_access(address + HALF, HALF, READ_ONLY));
    say("  a kernel reads both: %s", yes_or_no(kernel_sees_pattern(address, 2 * HALF, 1)));
    say_result("  a kernel that writes the second half", fill_run(address + HALF, HALF, 2));
}

static void try_tensor_map(int channel, const void *place) {
    (void)channel;
    say_tensor_map_load(filled_halves(place) + HALF, HALF);
}

// The CPU has no access to such a page, and the driver may do a pageable copy on the CPU.
static void try_pageable(int channel, const void *place) {
    (void)channel;
    const CUdeviceptr start = filled_halves(place) + HALF;
    void *pageable = malloc(HALF);
    REQUIRE(pageable);
    static const size_t sizes[] = {64, 64 * KIB, HALF};
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        pattern_make(pageable, sizes[i], 2 + i);
        CUresult result = cuMemcpyHtoD(start, pageable, sizes[i]);
        result = result == CUDA_SUCCESS ? cuCtxSynchronize() : result;
        say("  %zu bytes into it: %s; bytes right: %s", sizes[i], result_brief(result),
            yes_or_no(result == CUDA_SUCCESS && kernel_sees_pattern(start, sizes[i], 2 + i)));
        REQUIRE_CUDA(fill_run(start, sizes[i], 1));
        result = cuMemcpy((CUdeviceptr)pageable, start, sizes[i]);
        say("  and out of it, by cuMemcpy: %s; bytes right: %s", result_brief(result),
            yes_or_no(pattern_matches(pageable, sizes[i], 1)));
    }
    free(pageable);
}

void experiment_host_pageable(void) {
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        say("%s", places[i].name);
        trial_run(try_pageable, &places[i]);
    }
}

void experiment_host_backed(void) {
    static const struct {
        const char *name;
        child_main *run;
    } trials[] = {{"in use", try_use}, {"read-only", try_read_only}, {"under TMA", try_tensor_map}};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        for (size_t j = 0; j < COUNT_OF(trials); j++) {
            say("%s: %s", places[i].name, trials[j].name);
            trial_run(trials[j].run, &places[i]);
        }
}
