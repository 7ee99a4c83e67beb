// Another interposer, which counts the allocations that pass it. Like ours it has all three doors.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <string.h>

#include "tests/loader/versions.h"

typedef void *lookup_function(void *handle, const char *name);

int layer_allocations;
void *layer_found_at_start;

static PFN_cuMemAlloc_v3020 allocate_below;

static lookup_function *next_dlsym(void) {
    lookup_function *libc = dlvsym(RTLD_NEXT, "dlsym", OLDEST_DLSYM);
    lookup_function *volatile next = libc(RTLD_NEXT, "dlsym");
    return next;
}

static void *below(const char *name) {
    void *next = next_dlsym()(RTLD_NEXT, name);
    return next ? next : next_dlsym()(dlopen("libcuda.so.1", RTLD_LAZY), name);
}

// No driver is loaded yet. When this layer comes second, the first one has not been initialised.
__attribute__((constructor)) static void look_up_early(void) {
    layer_found_at_start = dlsym(RTLD_NEXT, "cuMemAlloc_v2");
}

static CUresult count_allocation(CUdeviceptr *address, size_t size) {
    layer_allocations++;
    if (!allocate_below)
        allocate_below = below("cuMemAlloc_v2");
    return allocate_below(address, size);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    return count_allocation(address, size);
}

static CUresult resolve(const char *name, void **function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status) {
    PFN_cuGetProcAddress_v12000 resolve_below = below("cuGetProcAddress_v2");
    CUresult result = resolve_below(name, function, version, flags, status);
    if (result == CUDA_SUCCESS && strcmp(name, "cuMemAlloc") == 0) {
        allocate_below = *function;
        *function = count_allocation;
    }
    return result;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    return resolve(name, function, version, flags, status);
}

// What it does not wrap goes on by a tail call, which the makefile sees to.
void *dlsym(void *handle, const char *name) {
    if (handle == RTLD_NEXT || handle == RTLD_DEFAULT)
        return next_dlsym()(handle, name);
    void *found = next_dlsym()(handle, name);
    if (found && strcmp(name, "cuMemAlloc_v2") == 0) {
        allocate_below = found;
        return count_allocation;
    }
    return found && strcmp(name, "cuGetProcAddress_v2") == 0 ? (void *)resolve : found;
}
