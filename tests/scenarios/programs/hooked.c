// Stands for cuBLAS and for PyTorch's libc10, under several names and versions.
#include "tests/scenarios/programs/hooked.h"

#include <dlfcn.h>

static const char *own_path(void) {
    Dl_info file = {0};
    dladdr(own_path, &file);
    return file.dli_fname;
}

int cublasSgemm_v2(work *handle) {
    return handle(own_path());
}

int cublasLtMatmul(work *handle) {
    return handle(own_path());
}

// These add the upper half of their first size to the result.
#define PRODUCT(name)                                                                              \
    int name(work *handle, int transpose_a, int transpose_b, long m);                              \
    int name(work *handle, int transpose_a, int transpose_b, long m) {                             \
        return handle(own_path()) + transpose_a + transpose_b + (int)(m >> 32);                    \
    }
PRODUCT(cublasSgemmBatched)
PRODUCT(cublasSgemmBatched_64)
PRODUCT(cublasSgemm_v2_64)

int cublasSetWorkspace_v2(void) {
    return 0;
}

void report_tensor(work *address, long size) {
    if (!size)
        address(own_path());
}
