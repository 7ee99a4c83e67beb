#include "tests/sim/runtime/cudart/registry.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <uthash.h>

#include "tests/sim/runtime/common/report.h"
#include "tests/sim/runtime/cudart/api.h"
#include "tests/sim/runtime/cudart/fatbin.h"

struct binary {
    struct program program; /* first, so that a program can be cast back */
    void *wrapper;
    bool is_library;
    struct kernel *kernels;
};

struct kernel {
    struct function function;
    const void *stub;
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

static CUresult binary_unpack(const struct program *program, char **text) {
    return fatbin_unpack_ptx(((const struct binary *)program)->wrapper, text);
}

static CUresult kernel_describe(const struct function *function, FILE *out) {
    const struct binary *binary = (const struct binary *)function->program;
    return fatbin_describe(binary->wrapper, function->name, out);
}

void **__cudaRegisterFatBinary(void *wrapper) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fork_handlers_install);
    struct binary *binary = allocate(sizeof *binary);
    binary->program.unpack = binary_unpack;
    binary->wrapper = wrapper;
    /* Runtimes launch by CUkernel or by CUfunction. Taking turns makes every engine do both. */
    static atomic_uint registered;
    binary->is_library = atomic_fetch_add(&registered, 1) % 2 == 0;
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
    kernel->function.program = &owner->program;
    kernel->function.is_kernel = owner->is_library;
    kernel->stub = stub;
    kernel->next_in_binary = owner->kernels;
    owner->kernels = kernel;
    /* Several binaries may register one template's stub. Any of them has its layout. */
    registry_lock();
    HASH_ADD_PTR(kernels, stub, kernel);
    registry_unlock();
}

/* Only the symbol calls need to know device variables, and they are not implemented. */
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

CUresult registry_find(const void *stub, struct function **function) {
    struct kernel *kernel = NULL;
    registry_lock();
    HASH_FIND_PTR(kernels, &stub, kernel);
    registry_unlock();
    if (!kernel)
        return (CUresult)cudaErrorInvalidDeviceFunction;
    *function = &kernel->function;
    return CUDA_SUCCESS;
}

CUresult registry_resolve(const void *stub, CUfunction *handle) {
    struct function *function = NULL;
    TRY(registry_find(stub, &function));
    return function_resolve(function, handle);
}
