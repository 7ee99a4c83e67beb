#include "tests/bench/sink.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

// glibc's names for its own allocator, which dlsym itself needs.
void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *memory, size_t size) __asm__("__libc_realloc");

struct sink sink;

static _Thread_local __attribute__((tls_model("initial-exec"))) struct sink_counts counts;

#define NEXT(name)                                                                                 \
    static __typeof__(name) *_Atomic next;                                                         \
    if (!next)                                                                                     \
    next = dlsym(RTLD_NEXT, #name)

#define SWALLOW(name, ...)                                                                         \
    if (sink.swallows)                                                                             \
        return CUDA_SUCCESS;                                                                       \
    NEXT(name);                                                                                    \
    return next(__VA_ARGS__)

struct sink_counts sink_counts(void) {
    return counts;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): other people's declarations
void *malloc(size_t size) {
    counts.allocations++;
    return libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    counts.allocations++;
    return libc_calloc(count, size);
}

void *realloc(void *memory, size_t size) {
    counts.allocations++;
    return libc_realloc(memory, size);
}

int pthread_mutex_lock(pthread_mutex_t *mutex) {
    counts.locks++;
    NEXT(pthread_mutex_lock);
    return next(mutex);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    counts.messages++;
    NEXT(sendmsg);
    return next(socket, message, flags);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
    SWALLOW(cuLaunchKernel, function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
            stream, arguments, extra);
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    SWALLOW(cuGraphLaunch, graph, stream);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    SWALLOW(cuMemcpyHtoDAsync_v2, to, from, size, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    SWALLOW(cuMemcpyDtoDAsync_v2, to, from, size, stream);
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    SWALLOW(cuPointerGetAttribute, data, attribute, address);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    if (sink.swallows)
        *address = (CUdeviceptr)&sink;
    SWALLOW(cuMemAlloc_v2, address, size);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    SWALLOW(cuMemFree_v2, address);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

void sink_report_tensor(uint64_t address, int64_t size) {
    (void)address;
    (void)size;
}
