// When queued work runs, and how another thread drains it.
#include "tests/conformance/facts/fact.h"

#include "tests/conformance/thread.h"
#include "tests/support/clock.h"

#include <stdlib.h>

FACT(new_thread_drains_the_streams_of_other_threads) {
    kernels_open();
    CUdeviceptr word = gpu_allocate(sizeof(uint32_t));
    struct watch *first = watch_launch(word, 0.2, gpu_stream());
    struct watch *second = watch_launch(word, 0.2, CU_STREAM_PER_THREAD);
    assert_succeeds(thread_run((struct thread){.run = synchronise_context}));
    assert_true(first->expired);
    assert_true(second->expired);
}

FACT(launches_go_on_while_another_thread_synchronises_the_context) {
    kernels_open();
    CUdeviceptr address = gpu_allocate(MIB);
    CUstream held = gpu_stream(), other = gpu_stream();
    struct watch *watch = watch_launch(gpu_allocate(sizeof(uint32_t)), 10, held);
    struct thread drainer = {.run = synchronise_context};
    thread_start(&drainer);
    assert_true(watch_await_start(watch, held, 10));

    // Nothing shows that the drainer has entered its call, so launch for a while.
    for (uint32_t seed = 1; seed <= 50; seed++) {
        assert_succeeds(fill_launch(address, MIB, seed, other));
        clock_pause();
    }
    watch->release = 1;
    assert_succeeds(thread_join(&drainer));
    assert_false(watch->expired);
    assert_succeeds(cuStreamSynchronize(other));
    assert_true(copy_sees_pattern(address, MIB, 50));
}

FACT(query_tells_a_busy_stream_from_an_idle_one_without_waiting) {
    kernels_open();
    CUstream busy = gpu_stream(), idle = gpu_stream();
    struct watch *watch = watch_launch(gpu_allocate(sizeof(uint32_t)), 10, busy);
    assert_gives(cuStreamQuery(busy), CUDA_ERROR_NOT_READY);
    assert_succeeds(cuStreamQuery(idle));

    watch->release = 1;
    while (cuStreamQuery(busy) == CUDA_ERROR_NOT_READY)
        clock_pause();
    assert_succeeds(cuStreamQuery(busy));
    assert_true(watch->started);
    assert_false(watch->expired);
}

FACT(copy_from_pinned_memory_reads_its_source_in_stream_order) {
    kernels_open();
    CUdeviceptr address = vmm_map_new(1, vmm_page());
    size_t size = vmm_page();
    void *source = gpu_allocate_pinned(size);
    pattern_make(source, size, 1);
    CUstream stream = gpu_stream();
    struct watch *watch = watch_launch(address, 10, stream);
    assert_succeeds(fill_launch((uintptr_t)source, size, 2, stream));
    assert_succeeds(cuMemcpyHtoDAsync(address, source, size, stream));

    watch->release = 1;
    assert_succeeds(cuStreamSynchronize(stream));
    assert_true(copy_sees_pattern(address, size, 2));
}

FACT(pageable_source_may_be_reused_once_the_copy_returns) {
    kernels_open();
    CUdeviceptr address = vmm_map_new(1, SHARED_SIZE);
    void *source = malloc(SHARED_SIZE);
    REQUIRE(source);
    pattern_make(source, SHARED_SIZE, 1);
    assert_succeeds(cuMemcpyHtoD(address, source, SHARED_SIZE));
    pattern_make(source, SHARED_SIZE, 2);
    assert_succeeds(cuCtxSynchronize());
    assert_true(kernel_sees_pattern(address, SHARED_SIZE, 1));
    free(source);
}
