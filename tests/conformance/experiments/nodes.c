// How a graph's node names its kernel.
#include "tests/conformance/experiments/experiment.h"

static void say_handles(const char *launched_by, CUfunction handle, CUkernel kernel) {
    CUstream stream = gpu_stream();
    CUgraph graph;
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS read;
    REQUIRE_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    REQUIRE_CUDA(kernel_launch_single(handle, stream, NULL));
    REQUIRE_CUDA(cuStreamEndCapture(stream, &graph));
    REQUIRE_CUDA(cuGraphGetNodes(graph, &node, &(size_t){1}));
    REQUIRE_CUDA(cuGraphKernelNodeGetParams(node, &read));
    say("launched by %s: func is %s, kern is %s", launched_by,
        !read.func            ? "null"
        : read.func == handle ? "that handle"
                              : "another handle",
        !read.kern            ? "null"
        : read.kern == kernel ? "the library's kernel"
                              : "another handle");
    CUmodule module;
    if (read.func)
        say_result("  asking func for its module", cuFuncGetModule(&module, read.func));
}

void experiment_node_handles(void) {
    if (gpu_driver_version() < 12000)
        child_skip("it needs a driver for CUDA 12.0 or newer");
    kernels_open();
    CUlibrary library;
    CUkernel kernel;
    CUfunction function;
    REQUIRE_CUDA(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
    REQUIRE_CUDA(cuLibraryGetKernel(&kernel, library, "do_nothing"));
    say_handles("a library's kernel", (CUfunction)kernel, kernel);
    REQUIRE_CUDA(cuKernelGetFunction(&function, kernel));
    say_handles("that kernel's function", function, kernel);
    say_handles("a module's function", kernels.do_nothing, NULL);
}
