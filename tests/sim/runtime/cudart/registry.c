#include "tests/sim/runtime/cudart/registry.h"

#include <pthread.h>
#include <stdlib.h>
#include <uthash.h>

#include "tests/sim/runtime/common/function.h"
#include "tests/sim/runtime/common/report.h"
#include "tests/sim/runtime/cudart/api.h"
#include "tests/sim/runtime/cudart/fatbin.h"

struct binary {
    void *wrapper;
    struct kernel *kernels;
};

struct kernel {
    struct function function; /* first, so that kernel_describe can cast back */
    const void *stub;
    const void *wrapper;
    struct kernel *next_in_binary;
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct kernel *kernels;

static void registry_lock(void) {
    pthread_mutex_lock(&lock);
}

static void registry_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* A forked child unregisters when it exits, so it must not inherit the lock held. */
static void fork_handlers_install(void) {
    pthread_atfork(registry_lock, registry_unlock, registry_unlock);
}

/* Registration has no way to return an error. */
static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) {
        report("out of memory while registering kernels");
        abort();
    }
    return memory;
}

static CUresult kernel_describe(const struct function *function, struct layout *layout) {
    const struct kernel *kernel = (const struct kernel *)function;
    if (fatbin_find_layout(kernel->wrapper, function->name, layout))
        return CUDA_SUCCESS;
    report("no cubin in its fat binary gives the parameter layout of %s", function->name);
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

void **__cudaRegisterFatBinary(void *wrapper) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fork_handlers_install);
    struct binary *binary = allocate(sizeof *binary);
    binary->wrapper = wrapper;
    return (void **)binary;
}

void __cudaRegisterFunction(void **binary, const char *stub, char *device_function,
                            const char *name, int thread_limit, void *thread_id, void *block_id,
                            void *block_size, void *grid_size, int *warp_size) {
    (void)device_function, (void)thread_limit, (void)thread_id, (void)block_id;
    (void)block_size, (void)grid_size, (void)warp_size;
    struct binary *owner = (struct binary *)binary;
    struct kernel *kernel = allocate(sizeof *kernel);
    kernel->function.name = name;
    kernel->function.describe = kernel_describe;
    kernel->stub = stub;
    kernel->wrapper = owner->wrapper;
    kernel->next_in_binary = owner->kernels;
    owner->kernels = kernel;
    /* Several binaries may register one template's stub. Any of them has its layout. */
    registry_lock();
    HASH_ADD_PTR(kernels, stub, kernel);
    registry_unlock();
}

/* Only kernels and the symbol calls use device variables. The first do not run, and the second
 * are not implemented. */
void __cudaRegisterVar(void **binary, char *host_variable, char *device_address, const char *name,
                       int external, size_t size, int constant, int global) {
    (void)binary, (void)host_variable, (void)device_address, (void)name;
    (void)external, (void)size, (void)constant, (void)global;
}

void __cudaRegisterFatBinaryEnd(void **binary) {
    (void)binary;
}

/* Frees nothing: this runs at exit, when another thread may be in the middle of a launch. */
void __cudaUnregisterFatBinary(void **binary) {
    const struct binary *owner = (const struct binary *)binary;
    registry_lock();
    for (struct kernel *kernel = owner->kernels; kernel && kernels; kernel = kernel->next_in_binary)
        HASH_DEL(kernels, kernel);
    registry_unlock();
}

CUresult registry_resolve(const void *stub, CUfunction *handle) {
    struct kernel *kernel = NULL;
    registry_lock();
    HASH_FIND_PTR(kernels, &stub, kernel);
    registry_unlock();
    if (!kernel)
        return (CUresult)cudaErrorInvalidDeviceFunction;
    return function_resolve(&kernel->function, handle);
}
