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

int cublasSetWorkspace_v2(void) {
    return 0;
}

void report_tensor(work *address, long size) {
    if (!size)
        address(own_path());
}
