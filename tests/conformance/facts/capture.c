// What may be done while a stream is being captured into a graph.
#include "tests/conformance/facts/fact.h"

#include "tests/conformance/thread.h"

#include <stdlib.h>
#include <unistd.h>

// Starts a global capture whose only work fills the first MiB at the address that it returns.
static CUdeviceptr capture_a_fill(CUstream stream) {
    CUdeviceptr address = gpu_allocate(MIB);
    pattern_upload(address, MIB, 1);
    assert_succeeds(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_succeeds(fill_launch(address, MIB, 2, stream));
    return address;
}

static void assert_fill_runs_only_at_launch(CUstream stream, CUdeviceptr address) {
    CUgraph graph;
    CUgraphExec executable;
    assert_succeeds(cuStreamEndCapture(stream, &graph));
    assert_succeeds(cuGraphInstantiate(&executable, graph, 0));
    assert_succeeds(cuCtxSynchronize());
    assert_true(copy_sees_pattern(address, MIB, 1));
    assert_succeeds(cuGraphLaunch(executable, stream));
    assert_succeeds(cuStreamSynchronize(stream));
    assert_true(copy_sees_pattern(address, MIB, 2));
}

static void assert_capture_was_invalidated(CUstream stream) {
    CUgraph graph;
    assert_gives(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static CUstreamCaptureStatus capture_status(CUstream stream) {
    CUstreamCaptureStatus status;
    assert_succeeds(cuStreamIsCapturing(stream, &status));
    return status;
}

static CUstream blocking_stream(void) {
    CUstream stream;
    assert_succeeds(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    return stream;
}

FACT(captured_work_runs_only_when_the_graph_is_launched) {
    kernels_open();
    CUstream stream = gpu_stream();
    assert_fill_runs_only_at_launch(stream, capture_a_fill(stream));
}

FACT(asking_whether_a_stream_captures_does_no_harm) {
    kernels_open();
    CUstream stream = gpu_stream(), other = gpu_stream();
    CUdeviceptr address = capture_a_fill(stream);
    assert_int_equal(capture_status(stream), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    assert_int_equal(capture_status(other), CU_STREAM_CAPTURE_STATUS_NONE);
    assert_fill_runs_only_at_launch(stream, address);
    assert_int_equal(capture_status(stream), CU_STREAM_CAPTURE_STATUS_NONE);
}

static CUresult allocate(void *unused) {
    (void)unused;
    CUdeviceptr address;
    return cuMemAlloc(&address, SHARED_SIZE);
}

INCIDENTAL_FACT(allocating_in_any_ordinary_thread_breaks_a_global_capture) {
    kernels_open();
    CUstream stream = gpu_stream();
    capture_a_fill(stream);
    assert_gives(allocate(NULL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_capture_was_invalidated(stream);

    capture_a_fill(stream);
    assert_gives(thread_run((struct thread){.run = allocate}),
                 CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_capture_was_invalidated(stream);
}

// Everything that backing, committing and attaching ask of the driver.
static CUresult do_the_work_of_a_settle(void *unused) {
    (void)unused;
    size_t page = vmm_page();
    void *memory = malloc(page);
    REQUIRE(memory);
    CUstream stream = gpu_stream();
    vmm_handle handle = vmm_create(page);
    CUdeviceptr source = vmm_map(page, handle, READ_WRITE), copy = vmm_map_new(1, page);
    pattern_make(memory, page, 3);
    assert_succeeds(cuMemsetD8Async(source, 0, page, stream));
    assert_succeeds(cuMemcpyHtoDAsync(source, memory, page, stream));
    assert_succeeds(cuStreamSynchronize(stream));

    int descriptor = vmm_export(handle);
    assert_succeeds(cuMemUnmap(source, page));
    assert_succeeds(cuMemRelease(handle));
    vmm_map_at(source, page, vmm_import(descriptor), READ_ONLY);
    close(descriptor);

    pattern_make(memory, page, 4);
    assert_succeeds(cuMemcpyDtoDAsync(copy, source, page, stream));
    assert_succeeds(cuMemcpyDtoHAsync(memory, copy, page, stream));
    assert_succeeds(cuStreamSynchronize(stream));
    assert_true(pattern_matches(memory, page, 3));
    free(memory);
    return cuStreamDestroy(stream);
}

FACT(relaxed_thread_maps_and_copies_on_its_own_stream_during_a_global_capture) {
    kernels_open();
    CUstream stream = blocking_stream();
    CUdeviceptr address = capture_a_fill(stream);
    assert_succeeds(thread_run((struct thread){.run = do_the_work_of_a_settle,
                                               .capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED}));
    assert_fill_runs_only_at_launch(stream, address);
}

FACT(capturing_thread_may_do_the_same_while_it_is_relaxed) {
    kernels_open();
    CUstream stream = blocking_stream();
    CUdeviceptr address = capture_a_fill(stream);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    assert_succeeds(cuThreadExchangeStreamCaptureMode(&mode));
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    assert_succeeds(do_the_work_of_a_settle(NULL));
    assert_succeeds(cuThreadExchangeStreamCaptureMode(&mode));
    assert_fill_runs_only_at_launch(stream, address);
}

INCIDENTAL_FACT(even_a_relaxed_thread_cannot_synchronise_the_context_during_a_capture) {
    kernels_open();
    CUstream stream = gpu_stream();
    capture_a_fill(stream);
    assert_refused(thread_run((struct thread){.run = synchronise_context,
                                              .capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED}));
    assert_capture_was_invalidated(stream);
}

INCIDENTAL_FACT(querying_a_capturing_stream_breaks_the_capture) {
    kernels_open();
    CUstream stream = gpu_stream();
    capture_a_fill(stream);
    assert_refused(cuStreamQuery(stream));
    assert_capture_was_invalidated(stream);
}

INCIDENTAL_FACT(legacy_stream_is_illegal_while_a_blocking_stream_captures) {
    kernels_open();
    CUdeviceptr address = capture_a_fill(blocking_stream());
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    assert_succeeds(cuThreadExchangeStreamCaptureMode(&mode));
    uint32_t word;
    assert_gives(cuMemcpyDtoH(&word, address, sizeof word), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}
