// The time of the calls that a server makes all day, in nanoseconds.
#include "tests/bench/probe/probe.h"
#include "tests/bench/sink.h"
#include "tests/support/pattern.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WEIGHTS (64 * MIB)
#define GRAPH_NODES 1000
#define MANY_LIVE 10000
#define MOST_BATCHES 2000
#define MEASURING_SECONDS 0.1
#define SHORT_BATCH 256
#define SHORT_BATCHES_SECONDS 0.25
#define RIVAL_PATIENCE_SECONDS 3

typedef void operation(CUstream stream);

static struct {
    CUcontext context;
    CUstream stream;
    CUfunction four_pointers, small_structure, large_structure;
    CUdeviceptr pointers[8], structure[512];
    CUdeviceptr small, cache;
    CUgraphExec graph;
    void *pinned;
} scene;

// The second thread, on a cache line of its own.
static struct {
    _Alignas(128) atomic_bool runs;
    atomic_size_t progress;
} rival;

// Inline, or checking the result would be a good part of the time.
static inline void must(CUresult result) {
    if (result != CUDA_SUCCESS)
        fatal("a measured call gave %s", result_name(result));
}

static void launch(CUstream stream) {
    CUdeviceptr *next = scene.pointers;
    void *arguments[] = {next, next + 1, next + 2, next + 3};
    must(cuLaunchKernel(scene.four_pointers, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

static void launch_structure(CUstream stream) {
    void *arguments[] = {scene.pointers};
    must(cuLaunchKernel(scene.small_structure, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

static void launch_large(CUstream stream) {
    void *arguments[] = {scene.structure};
    must(cuLaunchKernel(scene.large_structure, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

static void replay(CUstream stream) {
    must(cuGraphLaunch(scene.graph, stream));
}

static void copy_to_small(CUstream stream) {
    must(cuMemcpyHtoDAsync(scene.small, scene.pinned, 256, stream));
}

static void copy_to_large(CUstream stream) {
    must(cuMemcpyHtoDAsync(scene.cache, scene.pinned, 256, stream));
}

static void copy_within(CUstream stream) {
    must(cuMemcpyDtoDAsync(scene.cache, scene.pointers[0], 256, stream));
}

static void ask_about_pointer(CUstream stream) {
    (void)stream;
    CUdeviceptr answer;
    must(cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, scene.pointers[0]));
}

static void allocate_and_free(CUstream stream) {
    (void)stream;
    CUdeviceptr address;
    must(cuMemAlloc(&address, 512));
    must(cuMemFree(address));
}

static void make_and_free_tensor(CUstream stream) {
    (void)stream;
    static bool live;
    live = !live;
    sink_report_tensor(scene.cache, (live ? 8 : -8) * (int64_t)MIB);
}

static void swallow(bool on) {
    if (&sink)
        sink.swallows = on;
}

static long times_preempted(void) {
    struct rusage usage;
    REQUIRE(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_nivcsw;
}

// A batch counts only if nothing took its processor away, and if any rival ran meanwhile.
static void measure(const char *name, operation *run, size_t batch) {
    static double times[MOST_BATCHES];
    size_t count = 0;
    run(scene.stream);
    swallow(true);
    batch = &sink ? 1024 : batch;
    for (double began = clock_seconds(), now = began;
         count < MOST_BATCHES &&
         now - began < (count < 20 ? RIVAL_PATIENCE_SECONDS : MEASURING_SECONDS);) {
        const long preempted = times_preempted();
        const size_t progress = rival.progress;
        const double start = clock_seconds();
        for (size_t i = 0; i < batch; i++)
            run(scene.stream);
        now = clock_seconds();
        if ((!rival.runs || rival.progress != progress) && times_preempted() == preempted)
            times[count++] = (now - start) * 1e9 / (double)batch;
        REQUIRE_CUDA(cuStreamSynchronize(scene.stream));
    }
    swallow(false);
    if (count)
        report(name, median(times, count));
}

static void *compete(void *stream) {
    REQUIRE_CUDA(cuCtxSetCurrent(scene.context));
    for (size_t rounds = 1; rival.runs; rounds++) {
        for (int i = 0; i < 64; i++)
            launch(stream);
        rival.progress = rounds;
        if (rounds % 8 == 0 && !&sink)
            REQUIRE_CUDA(cuStreamSynchronize(stream));
    }
    return NULL;
}

static void measure_with_rival(void) {
    pthread_t thread;
    rival.runs = true;
    REQUIRE(pthread_create(&thread, NULL, compete, gpu_stream()) == 0);
    measure("launch_2_threads", launch, 256);
    rival.runs = false;
    pthread_join(thread, NULL);
    REQUIRE_CUDA(cuCtxSynchronize());
}

static void launch_many(void) {
    for (int i = 0; i < 10000; i++) {
        launch(scene.stream);
        launch_large(scene.stream);
        replay(scene.stream);
    }
}

// Any system call but exit kills this thread. The figure stays -1 if the kernel has no filters.
static void *launch_confined(void *figure) {
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_THREAD),
    };
    volatile int *made_a_call = figure;
    launch(scene.stream);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
              &(struct sock_fprog){LENGTH(only_exit), only_exit}))
        return NULL;
    *made_a_call = 1;
    launch_many();
    *made_a_call = 0;
    syscall(SYS_exit, 0);
    return NULL;
}

static void report_side_effects(void) {
    swallow(true);
    const struct sink_counts before = sink_counts();
    launch_many();
    const struct sink_counts after = sink_counts();
    report("locks", (double)(after.locks - before.locks));
    report("allocations", (double)(after.allocations - before.allocations));
    pthread_t thread;
    int made_a_call = -1;
    REQUIRE(pthread_create(&thread, NULL, launch_confined, &made_a_call) == 0);
    pthread_join(thread, NULL);
    if (made_a_call >= 0)
        report("system_calls", made_a_call);
    swallow(false);
}

// Not by capture, which some peers break.
static void build_graph(void) {
    CUdeviceptr *next = scene.pointers;
    const CUDA_KERNEL_NODE_PARAMS work = {.func = scene.four_pointers,
                                          .gridDimX = 1,
                                          .gridDimY = 1,
                                          .gridDimZ = 1,
                                          .blockDimX = 1,
                                          .blockDimY = 1,
                                          .blockDimZ = 1,
                                          .kernelParams =
                                              (void *[]){next, next + 1, next + 2, next + 3}};
    CUgraph graph;
    CUgraphNode last = NULL, node;
    REQUIRE_CUDA(cuGraphCreate(&graph, 0));
    for (int i = 0; i < GRAPH_NODES; i++, last = node)
        REQUIRE_CUDA(cuGraphAddKernelNode(&node, graph, last ? &last : NULL, last ? 1 : 0, &work));
    REQUIRE_CUDA(cuGraphInstantiateWithFlags(&scene.graph, graph, 0));
}

static void set_scene(void) {
    scene.context = gpu_open();
    scene.stream = gpu_stream();
    scene.four_pointers = kernel("four_pointers");
    scene.small_structure = kernel("small_structure");
    scene.large_structure = kernel("large_structure");
    const CUdeviceptr weights = load_noise(WEIGHTS);
    scene.cache = gpu_allocate(16 * MIB);
    scene.small = gpu_allocate(4096);
    scene.pinned = gpu_allocate_pinned(4096);
    REQUIRE_CUDA(cuMemsetD8(scene.cache, 0, 16 * MIB));
    for (size_t i = 0; i < LENGTH(scene.structure); i++)
        scene.structure[i] = i;
    for (size_t i = 0; i < 4; i++)
        scene.structure[i * 128] = scene.pointers[i] = (i < 2 ? weights : scene.cache) + i * MIB;

    build_graph();
    launch(scene.stream);
    launch_structure(scene.stream);
    launch_large(scene.stream);
    REQUIRE_CUDA(cuCtxSynchronize());
    REQUIRE(WEIGHTPOOL_COMMIT() >= 0);
    replay(scene.stream);
}

// Engines keep scratch pools of their own, and weightpool has a record of each such handle.
static void add_own_pool(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu_device()}};
    CUmemGenericAllocationHandle handle;
    REQUIRE_CUDA(cuMemCreate(&handle, 2 * MIB, &properties, 0));
}

// Last, since it changes what the guard knows. The launch's outputs then lie in front of weights,
// as PyTorch's activations do, so each needs a look at its tensor.
static void measure_tensors(void) {
    measure("tensor", make_and_free_tensor, 0);
    const CUdeviceptr block = gpu_allocate(WEIGHTS);
    for (size_t offset = 0; offset < WEIGHTS; offset += 8 * MIB)
        sink_report_tensor(block + offset, 8 * MIB);
    void *bytes = gpu_allocate_pinned(8 * MIB);
    pattern_fill(bytes, 2, 0, 8 * MIB);
    REQUIRE_CUDA(cuMemcpyHtoD(block + WEIGHTS - 8 * MIB, bytes, 8 * MIB));
    scene.pointers[2] = block;
    scene.pointers[3] = block + 20 * MIB;
    measure("launch_tensors", launch, 0);
}

// The quickest of many short batches, which shows a smaller difference than a median can.
void job_launch(char **arguments) {
    (void)arguments;
    REQUIRE(&sink);
    set_scene();
    swallow(true);
    double least = SHORT_BATCHES_SECONDS;
    for (double start = clock_seconds(), end = start + SHORT_BATCHES_SECONDS; start < end;) {
        for (int i = 0; i < SHORT_BATCH; i++)
            launch(scene.stream);
        const double now = clock_seconds();
        least = now - start < least ? now - start : least;
        start = now;
    }
    swallow(false);
    report("launch", least * 1e9 / SHORT_BATCH);
}

void job_calls(char **arguments) {
    (void)arguments;
    set_scene();
    add_own_pool();
    measure("launch", launch, 256);
    measure_with_rival();
    measure("launch_structure", launch_structure, 256);
    measure("launch_4_kib", launch_large, 256);
    measure("replay", replay, 2);
    measure("pointer", ask_about_pointer, 256);
    measure("allocate_few_live", allocate_and_free, 64);
    for (int i = 0; i < MANY_LIVE; i++)
        gpu_allocate(512);
    measure("allocate", allocate_and_free, 64);
    measure("copy_to_small", copy_to_small, 256);
    measure("copy_to_large", copy_to_large, 256);
    measure("copy_within", copy_within, 256);
    // Otherwise this was not the steady state of a process that shares.
    REQUIRE(!WEIGHTPOOL_PRESENT() || (counters().shared_bytes == WEIGHTS && !counters().detaches));
    if (&sink) {
        report_side_effects();
        measure_tensors();
    }
}
