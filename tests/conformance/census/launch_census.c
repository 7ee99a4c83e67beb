// Counts the launches that a hook behind dlsym and cuGetProcAddress sees while cuBLAS multiplies,
// against the kernels that a capture of the same call records. One of the experiments.
#include "tests/conformance/kernels.h"
#include "tests/support/child.h"
#include "tests/support/gpu.h"
#include "tests/support/require.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum {
    SIDE = 1024,
    MOST_NODES = 64,
    // From cuBLAS's header, which may be missing.
    REAL_32F = 0,
    REAL_16F = 2,
    COMPUTE_32F = 68,
    DEFAULT_ALGORITHM = -1,
};

struct cublas {
    void *handle;
    int (*multiply)(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                    const float *alpha, CUdeviceptr a, int a_type, int a_stride, CUdeviceptr b,
                    int b_type, int b_stride, const float *beta, CUdeviceptr c, int c_type,
                    int c_stride, int compute_type, int algorithm);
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

static struct cublas cublas_open(CUstream stream) {
    void *library = dlopen("libcublas.so.13", RTLD_NOW);
    if (!library)
        library = dlopen("libcublas.so.12", RTLD_NOW);
    if (!library)
        child_skip("it needs libcublas.so.13 or libcublas.so.12, which are missing");
    int (*create)(void **) = dlsym(library, "cublasCreate_v2");
    int (*set_stream)(void *, CUstream) = dlsym(library, "cublasSetStream_v2");
    struct cublas cublas = {.multiply = dlsym(library, "cublasGemmEx")};
    REQUIRE(create && set_stream && cublas.multiply);
    int error = create(&cublas.handle);
    if (error != 0)
        child_skip("cuBLAS does not start on this driver (status %d)", error);
    REQUIRE(set_stream(cublas.handle, stream) == 0);
    return cublas;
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

static void multiply(const struct cublas *cublas, int type, int columns, CUdeviceptr input,
                     CUdeviceptr output) {
    float one = 1, zero = 0;
    int status =
        cublas->multiply(cublas->handle, 0, 0, SIDE, columns, SIDE, &one, input, type, SIDE, input,
                         type, SIDE, &zero, output, type, SIDE, COMPUTE_32F, DEFAULT_ALGORITHM);
    if (status != 0)
        fatal("cublasGemmEx gave status %d", status);
}

int main(void) {
    static const struct {
        const char *label;
        int type, columns;
    } products[] = {
        {"cuBLAS, 32-bit matrix by matrix", REAL_32F, SIDE},
        {"cuBLAS, 16-bit matrix by matrix", REAL_16F, SIDE},
        {"cuBLAS, 16-bit matrix by vector", REAL_16F, 1},
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    kernels_open();
    CUstream stream = gpu_stream();
    size_t size = sizeof(float) * SIDE * SIDE;
    CUdeviceptr input = gpu_allocate(size), output = gpu_allocate(size);
    count_own_launch(stream, input);

    struct cublas cublas = cublas_open(stream);
    for (size_t i = 0; i < sizeof products / sizeof *products; i++) {
        // The first call of a kind loads its kernels, which is best done outside a capture.
        multiply(&cublas, products[i].type, products[i].columns, input, output);
        census_begin(stream);
        multiply(&cublas, products[i].type, products[i].columns, input, output);
        census_end(stream, products[i].label);
    }
    return 0;
}
