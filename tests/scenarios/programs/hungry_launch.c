// Behind the preload: the program's kernels need 32 MiB of the card to start, as for local memory.
#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

#define NEEDED (32 << 20)

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): NVIDIA's declaration
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    __typeof__(cuLaunchKernel) *launch = dlsym(RTLD_NEXT, "cuLaunchKernel");
    const char *name = "";
    size_t free_bytes = 0, total = 0;
    cuFuncGetName(&name, function);
    cuMemGetInfo(&free_bytes, &total);
    if (strcmp(name, "store") == 0 && free_bytes < NEEDED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return launch(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream,
                  parameters, extra);
}
