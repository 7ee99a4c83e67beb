// What a graph holds, and how much of that can be read back.
#include "tests/conformance/facts/fact.h"

static CUgraph capture_end(CUstream stream) {
    CUgraph graph;
    assert_succeeds(cuStreamEndCapture(stream, &graph));
    return graph;
}

static CUstream capture_begin(void) {
    CUstream stream = gpu_stream();
    assert_succeeds(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return stream;
}

static CUgraph captured_fill(CUdeviceptr address, size_t size, uint32_t seed) {
    CUstream stream = capture_begin();
    assert_succeeds(fill_launch(address, size, seed, stream));
    return capture_end(stream);
}

static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    assert_succeeds(cuGraphInstantiate(&executable, graph, 0));
    return executable;
}

static void run(CUgraphExec executable) {
    assert_succeeds(cuGraphLaunch(executable, NULL));
    assert_succeeds(cuCtxSynchronize());
}

static CUgraphNode only_node(CUgraph graph, CUgraphNodeType expected) {
    size_t count = 0;
    assert_succeeds(cuGraphGetNodes(graph, NULL, &count));
    assert_int_equal(count, 1);
    CUgraphNode node;
    CUgraphNodeType type;
    assert_succeeds(cuGraphGetNodes(graph, &node, &count));
    assert_succeeds(cuGraphNodeGetType(node, &type));
    assert_int_equal(type, expected);
    return node;
}

static void assert_graph_is_a_fill(CUgraph graph, CUdeviceptr address, uint32_t seed) {
    CUDA_KERNEL_NODE_PARAMS read;
    assert_succeeds(cuGraphKernelNodeGetParams(only_node(graph, CU_GRAPH_NODE_TYPE_KERNEL), &read));
    assert_ptr_equal(read.func, kernels.fill);
    REQUIRE(read.kernelParams);
    assert_int_equal(*(CUdeviceptr *)read.kernelParams[0], address);
    assert_int_equal(*(uint32_t *)read.kernelParams[2], seed);
}

FACT(added_kernel_node_keeps_a_readable_copy_of_its_arguments) {
    kernels_open();
    CUdeviceptr address = gpu_allocate(MIB);
    uint32_t count = 1, seed = 5;
    CUDA_KERNEL_NODE_PARAMS parameters = {
        .func = kernels.fill,
        .gridDimX = 1,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = 1,
        .blockDimY = 1,
        .blockDimZ = 1,
        .kernelParams = (void *[]){&address, &count, &seed},
    };
    CUgraph graph;
    CUgraphNode node;
    assert_succeeds(cuGraphCreate(&graph, 0));
    assert_succeeds(cuGraphAddKernelNode(&node, graph, NULL, 0, &parameters));
    seed = 6;
    assert_graph_is_a_fill(graph, address, 5);
}

FACT(captured_kernel_node_can_be_read_back) {
    kernels_open();
    CUdeviceptr address = gpu_allocate(MIB);
    assert_graph_is_a_fill(captured_fill(address, MIB, 5), address, 5);
}

// Whether it gives one handle or both is an experiment.
FACT(captured_library_kernel_comes_back_as_that_kernel) {
    if (gpu_driver_version() < 12000)
        child_skip("it needs a driver for CUDA 12.0 or newer");
    gpu_open();
    CUlibrary library;
    CUkernel kernel;
    assert_succeeds(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
    assert_succeeds(cuLibraryGetKernel(&kernel, library, "do_nothing"));
    assert_succeeds(kernel_launch_single((CUfunction)kernel, NULL, NULL));
    CUstream stream = capture_begin();
    assert_succeeds(kernel_launch_single((CUfunction)kernel, stream, NULL));
    CUgraphNode node = only_node(capture_end(stream), CU_GRAPH_NODE_TYPE_KERNEL);

    CUDA_KERNEL_NODE_PARAMS read;
    assert_succeeds(cuGraphKernelNodeGetParams(node, &read));
    assert_ptr_equal(read.kern ? (void *)read.kern : (void *)read.func, kernel);
}

FACT(captured_copy_node_can_be_read_back) {
    gpu_open();
    CUdeviceptr source = gpu_allocate(MIB), target = vmm_map_new(1, SHARED_SIZE) + 256;
    CUstream stream = capture_begin();
    assert_succeeds(cuMemcpyDtoDAsync(target, source, MIB, stream));
    CUgraphNode node = only_node(capture_end(stream), CU_GRAPH_NODE_TYPE_MEMCPY);

    CUDA_MEMCPY3D read;
    assert_succeeds(cuGraphMemcpyNodeGetParams(node, &read));
    assert_int_equal(read.dstDevice + read.dstXInBytes, target);
    assert_int_equal(read.srcDevice + read.srcXInBytes, source);
    assert_int_equal(read.WidthInBytes * read.Height * read.Depth, MIB);
}

FACT(captured_memset_node_can_be_read_back) {
    gpu_open();
    CUdeviceptr target = vmm_map_new(1, SHARED_SIZE) + 256;
    CUstream stream = capture_begin();
    assert_succeeds(cuMemsetD8Async(target, 7, MIB, stream));
    CUgraphNode node = only_node(capture_end(stream), CU_GRAPH_NODE_TYPE_MEMSET);

    CUDA_MEMSET_NODE_PARAMS read;
    assert_succeeds(cuGraphMemsetNodeGetParams(node, &read));
    assert_int_equal(read.dst, target);
    assert_int_equal(read.width * read.elementSize * read.height, MIB);
}

FACT(nodes_of_a_child_graph_can_be_read_back) {
    kernels_open();
    CUdeviceptr address = gpu_allocate(MIB);
    CUgraph parent, child;
    CUgraphNode node;
    assert_succeeds(cuGraphCreate(&parent, 0));
    assert_succeeds(
        cuGraphAddChildGraphNode(&node, parent, NULL, 0, captured_fill(address, MIB, 5)));
    assert_succeeds(
        cuGraphChildGraphNodeGetGraph(only_node(parent, CU_GRAPH_NODE_TYPE_GRAPH), &child));
    assert_graph_is_a_fill(child, address, 5);
}

FACT(update_gives_an_executable_graph_the_new_graphs_arguments) {
    kernels_open();
    CUdeviceptr before = gpu_allocate(MIB), after = gpu_allocate(MIB);
    pattern_upload(before, MIB, 1);
    CUgraphExec executable = instantiate(captured_fill(before, MIB, 2));
    CUgraphExecUpdateResultInfo information;
    assert_succeeds(cuGraphExecUpdate(executable, captured_fill(after, MIB, 3), &information));
    run(executable);
    assert_true(copy_sees_pattern(before, MIB, 1));
    assert_true(copy_sees_pattern(after, MIB, 3));
}

FACT(captured_copy_reads_its_source_when_the_graph_runs) {
    gpu_open();
    CUdeviceptr address = gpu_allocate(MIB);
    void *source = gpu_allocate_pinned(MIB);
    pattern_make(source, MIB, 1);
    CUstream stream = capture_begin();
    assert_succeeds(cuMemcpyHtoDAsync(address, source, MIB, stream));
    CUgraphExec executable = instantiate(capture_end(stream));
    pattern_make(source, MIB, 2);
    run(executable);
    assert_true(copy_sees_pattern(address, MIB, 2));
}

FACT(graph_follows_a_remap_between_launches) {
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, page), copy = gpu_allocate(page);
    CUstream stream = capture_begin();
    assert_succeeds(fill_launch(address, page, 1, stream));
    assert_succeeds(cuMemcpyDtoDAsync(copy, address, page, stream));
    CUgraphExec executable = instantiate(capture_end(stream));
    run(executable);

    vmm_handle replacement = vmm_create(page);
    assert_succeeds(cuMemUnmap(address, page));
    vmm_map_at(address, page, replacement, READ_WRITE);
    pattern_upload(address, page, 2);
    pattern_upload(copy, page, 2);
    run(executable);
    assert_true(copy_sees_pattern(address, page, 1));
    assert_true(copy_sees_pattern(copy, page, 1));
}
