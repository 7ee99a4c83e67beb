// Counts the launches that a hook behind dlsym and cuGetProcAddress sees while a library works,
// against the kernels that a capture of the same call records. One of the experiments.
#include "tests/conformance/census/census.h"
#include "tests/conformance/kernels.h"
#include "tests/support/child.h"
#include "tests/support/gpu.h"
#include "tests/support/require.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_NODES = 64,
    LIBRARY_SECONDS = 20,
};

static _Atomic unsigned launches_seen;

// Every launch here names a stream, so the per-thread forms can share these hooks.
static CUresult launch_hook(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                            CUstream stream, void **arguments, void **extra) {
    launches_seen++;
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                          stream, arguments, extra);
}

static CUresult launch_ex_hook(const CUlaunchConfig *configuration, CUfunction function,
                               void **arguments, void **extra) {
    launches_seen++;
    return cuLaunchKernelEx(configuration, function, arguments, extra);
}

static void *hook_for(const char *name, void *real);

static CUresult lookup_hook(const char *name, void **function, int version, cuuint64_t flags,
                            CUdriverProcAddressQueryResult *status) {
    CUresult result = cuGetProcAddress(name, function, version, flags, status);
    if (result == CUDA_SUCCESS && *function) {
        bool is_lookup = strcmp(name, "cuGetProcAddress") == 0 && version >= 12000;
        *function = hook_for(is_lookup ? "cuGetProcAddress_v2" : name, *function);
    }
    return result;
}

static void *hook_for(const char *name, void *real) {
    if (strcmp(name, "cuGetProcAddress_v2") == 0)
        return (void *)lookup_hook;
    if (strcmp(name, "cuLaunchKernel") == 0 || strcmp(name, "cuLaunchKernel_ptsz") == 0)
        return (void *)launch_hook;
    if (strcmp(name, "cuLaunchKernelEx") == 0 || strcmp(name, "cuLaunchKernelEx_ptsz") == 0)
        return (void *)launch_ex_hook;
    return real;
}

void *dlsym(void *restrict library, const char *restrict name) {
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    void *(*next)(void *, const char *) = NULL;
    for (size_t i = 0; !next && i < sizeof versions / sizeof *versions; i++)
        next = dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    REQUIRE(next);
    void *real = next(library, name);
    return real ? hook_for(name, real) : NULL;
}

static bool tells_its_parameters(CUgraphNode node) {
    CUDA_KERNEL_NODE_PARAMS launch;
    size_t offset, size;
    if (cuGraphKernelNodeGetParams(node, &launch) != CUDA_SUCCESS)
        return false;
    CUkernel kernel = launch.func ? (CUkernel)launch.func : launch.kern;
    return (launch.func && cuFuncGetParamInfo(launch.func, 0, &offset, &size) == CUDA_SUCCESS) ||
           cuKernelGetParamInfo(kernel, 0, &offset, &size) == CUDA_SUCCESS;
}

static void census_begin(CUstream stream) {
    REQUIRE_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    launches_seen = 0;
}

static void census_end(CUstream stream, const char *label) {
    CUgraph graph;
    CUgraphNode nodes[MOST_NODES];
    size_t count = MOST_NODES, captured = 0, described = 0;
    REQUIRE_CUDA(cuStreamEndCapture(stream, &graph));
    REQUIRE_CUDA(cuGraphGetNodes(graph, nodes, &count));
    for (size_t i = 0; i < count; i++) {
        CUgraphNodeType type;
        REQUIRE_CUDA(cuGraphNodeGetType(nodes[i], &type));
        if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
            captured++;
            described += tells_its_parameters(nodes[i]);
        }
    }
    printf("  %s: kernels captured %zu, seen by the hook %u, with parameter data %zu\n", label,
           captured, launches_seen, described);
}

// Shows that the counting works, by the route that the CUDA runtime takes.
static void count_own_launch(CUstream stream, CUdeviceptr address) {
    PFN_cuGetProcAddress_v12000 look_up =
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuGetProcAddress_v2");
    PFN_cuLaunchKernel_v4000 launch = NULL;
    REQUIRE(look_up);
    REQUIRE_CUDA(look_up("cuLaunchKernel", (void **)&launch, 12000, 0, NULL));
    REQUIRE(launch);
    uint32_t one = 1;
    census_begin(stream);
    REQUIRE_CUDA(
        launch(kernels.fill, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&address, &one, &one}, NULL));
    census_end(stream, "our own kernel, as a control");
}

void census_take(CUstream stream, const char *label, int (*call)(const void *),
                 const void *argument) {
    // The first call of a kind loads its kernels, which is best done outside a capture.
    int status = call(argument);
    if (status == 0) {
        census_begin(stream);
        status = call(argument);
        census_end(stream, label);
    }
    if (status != 0)
        fatal("%s gave status %d", label, status);
}

static void count_library(int channel, const void *argument) {
    (void)channel;
    void (*const *count)(struct operands) = argument;
    kernels_open();
    const struct operands operands = {gpu_stream(), gpu_allocate(OPERAND_SIZE),
                                      gpu_allocate(OPERAND_SIZE), gpu_allocate(OPERAND_SIZE)};
    (*count)(operands);
}

static void count_control(struct operands operands) {
    count_own_launch(operands.stream, operands.output);
}

int main(void) {
    static void (*const counts[])(struct operands) = {count_control, census_of_cublas,
                                                      census_of_cublas_lt, census_of_cudnn};
    setvbuf(stdout, NULL, _IOLBF, 0);
    bool failed = false, skipped = false;
    for (size_t i = 0; i < LENGTH(counts); i++) {
        const enum child_outcome outcome =
            child_wait(child_start(count_library, &counts[i], LIBRARY_SECONDS));
        skipped |= outcome == CHILD_SKIPPED;
        failed |= outcome != CHILD_PASSED && outcome != CHILD_SKIPPED;
    }
    if (skipped && !failed)
        child_skip("a library is missing from the count");
    return failed;
}
