// Cases about the state and the life of a process. This program is linked with the driver.
#include "tests/loader/probe.h"
#include "tests/support/gpu.h"
#include "tests/support/pattern.h"
#include "tests/support/require.h"

#include <cudaTypedefs.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weightpool.h>

#define SIZE (8 * MIB)

// The errno that a call leaves is an observation, and its result must be success.
#define STEP(call)                                                                                 \
    do {                                                                                           \
        errno = EDOM;                                                                              \
        REQUIRE_CUDA(call);                                                                        \
        if (errno != EDOM)                                                                         \
            observe("errno changed by " #call, "%d", errno);                                       \
    } while (0)

static unsigned char weights[SIZE], copy[SIZE];
static CUdeviceptr freed_late;
static atomic_uint rounds;

static CUdeviceptr load(void) {
    CUdeviceptr address;
    pattern_fill(weights, 1, 0, SIZE);
    STEP(cuMemAlloc(&address, SIZE));
    STEP(cuMemcpyHtoD(address, weights, SIZE));
    observe("shared", "%d", WEIGHTPOOL_COMMIT() == SIZE);
    return address;
}

static void verify(CUdeviceptr address) {
    STEP(cuMemcpyDtoH(copy, address, SIZE));
    observe("bytes are right", "%d", memcmp(copy, weights, SIZE) == 0);
}

static void ignore(int number) {
    (void)number;
}

struct state {
    void (*handlers[NSIG])(int);
    bool blocked[NSIG], pending[NSIG];
    mode_t umask;
};

static void take_state(struct state *state) {
    sigset_t blocked, pending;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    sigpending(&pending);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        // The simulator takes these two for the faults of its GPU.
        state->handlers[number] = number == SIGSEGV || number == SIGBUS ? NULL : action.sa_handler;
        state->blocked[number] = sigismember(&blocked, number) == 1;
        state->pending[number] = sigismember(&pending, number) == 1;
    }
    state->umask = umask(0);
    umask(state->umask);
}

// A timer interrupts every system call that waits. The blocked signal stays pending only if every
// other thread blocks it too: otherwise it ends the process.
static void state(char **arguments) {
    (void)arguments;
    static struct state before, after;
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGUSR1);
    umask(0027);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    take_state(&before);
    REQUIRE(!dlopen("libabsent.so", RTLD_LAZY));
    gpu_open();
    const char *message = dlerror();
    observe("dlerror is kept", "%d", message && strstr(message, "libabsent.so"));
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);

    CUipcMemHandle handle;
    size_t size;
    STEP(cuMemGetInfo(&size, &size));
    CUdeviceptr address = load();
    verify(address);
    STEP(cuMemGetAddressRange(NULL, &size, address));
    STEP(cuMemsetD8(address, 0, SIZE));
    STEP(cuIpcGetMemHandle(&handle, address));
    STEP(cuMemFree(address));
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    take_state(&after);
    observe("handlers are kept", "%d",
            !memcmp(before.handlers, after.handlers, sizeof after.handlers));
    observe("mask is kept", "%d", !memcmp(before.blocked, after.blocked, sizeof after.blocked));
    observe("umask", "%o", after.umask);
    observe("children", "%d", waitpid(-1, NULL, WNOHANG | __WALL) != -1);

    pthread_sigmask(SIG_BLOCK, &held, NULL);
    kill(getpid(), SIGUSR1);
    verify(load());
    take_state(&after);
    observe("signal stays pending", "%d", after.pending[SIGUSR1]);
}

static void environment(char **arguments) {
    (void)arguments;
    gpu_open();
    load();
    for (char **variable = environ; *variable; variable++)
        observe("variable", "%.*s", (int)strcspn(*variable, "="), *variable);
}

// Fills on stream 0 while `captured` captures. Returns how many nodes that recorded.
static size_t record_fill(cuuint64_t flags, CUstream captured, CUdeviceptr address) {
    PFN_cuMemsetD8Async_v3020 fill;
    CUgraph graph;
    size_t nodes = 0;
    REQUIRE_CUDA(cuGetProcAddress("cuMemsetD8Async", (void **)&fill, 12000, flags, NULL));
    REQUIRE_CUDA(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REQUIRE_CUDA(fill(address, 1, 8, NULL));
    REQUIRE_CUDA(cuStreamEndCapture(captured, &graph));
    REQUIRE_CUDA(cuGraphGetNodes(graph, NULL, &nodes));
    return nodes;
}

static void forms(char **arguments) {
    (void)arguments;
    CUcontext context = gpu_open();
    CUdeviceptr address = load();
    observe(
        "recorded per thread", "%zu",
        record_fill(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, CU_STREAM_PER_THREAD, address));
    observe("recorded in legacy form", "%zu",
            record_fill(CU_GET_PROC_ADDRESS_LEGACY_STREAM, gpu_stream(), gpu_allocate(8)));
    verify(address);

    // From CUDA 13 on, this name means a call that takes the context.
    void *synchronize;
    REQUIRE_CUDA(cuCtxSetCurrent(NULL));
    REQUIRE_CUDA(cuGetProcAddress("cuCtxSynchronize", &synchronize, 13000, 0, NULL));
    observe("with a context", "%d", ((PFN_cuCtxSynchronize_v13000)synchronize)(context));
    REQUIRE_CUDA(cuGetProcAddress("cuCtxSynchronize", &synchronize, 12090, 0, NULL));
    observe("without", "%d", ((PFN_cuCtxSynchronize_v2000)synchronize)());
}

static void *churn(void *context) {
    cuCtxSetCurrent(context);
    for (CUdeviceptr address;; rounds++)
        if (cuMemAlloc(&address, SIZE / 2) == CUDA_SUCCESS) {
            cuMemcpyHtoD(address, weights, SIZE / 2);
            cuMemFree(address);
        }
    return NULL;
}

static void await_a_round(void) {
    for (unsigned seen = rounds; rounds == seen;)
        usleep(1000);
}

static void start_churning(CUcontext context) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, churn, context) == 0);
    await_a_round();
}

static pid_t start_child(const char *way) {
    char *command[] = {"/bin/true", NULL}, *nothing[] = {NULL};
    pid_t child = -1;
    if (strcmp(way, "spawn") == 0)
        return posix_spawn(&child, command[0], NULL, NULL, command, nothing) ? -1 : child;
    child = strcmp(way, "clone") == 0 ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
    if (child)
        return child;
    if (strcmp(way, "exec") == 0)
        execve(command[0], command, nothing);
    CUdeviceptr address;
    exit(strcmp(way, "fork") == 0 && cuMemAlloc(&address, SIZE) != CUDA_ERROR_NOT_INITIALIZED);
}

// Starts children in the given way while another thread allocates. Then it waits to be ended.
static void children(char **arguments) {
    CUcontext context = gpu_open();
    CUdeviceptr address = load();
    start_churning(context);
    int failures = 0;
    for (int i = 0; i < 32; i++) {
        int status = -1;
        pid_t child = start_child(arguments[0]);
        failures += child < 0 || waitpid(child, &status, 0) != child || status != 0;
    }
    await_a_round();
    observe("failures", "%d", failures);
    verify(address);
    pause();
}

__attribute__((destructor)) static void free_late(void) {
    if (freed_late)
        observe("late free", "%d", cuMemFree(freed_late));
}

static void leave(char **arguments) {
    const char *way = arguments[0];
    CUcontext context = gpu_open();
    CUdeviceptr address = load();
    if (strcmp(way, "late-free") == 0)
        freed_late = address;
    if (strcmp(way, "busy-exit") == 0)
        start_churning(context);
    if (strcmp(way, "_exit") == 0)
        _exit(3);
    if (strncmp(way, "SIG", 3) == 0)
        raise(strcmp(way, "SIGTERM") == 0 ? SIGTERM : SIGKILL);
    exit(3);
}

const struct probe_case PROBE_CASES[] = {
    {"state", state}, {"environment", environment},
    {"forms", forms}, {"children", children},
    {"leave", leave}, {0},
};
