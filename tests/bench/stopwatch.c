// A preload that adds up the seconds an engine spends in its uploads, and keeps the sum as a double
// in the file that STOPWATCH_FILE names. A copy from pageable memory is done when it returns.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/clock.h"

#define HOST_TO_DEVICE 1
#define RUNTIME "libcudart.so.12"

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream);

static __typeof__(cudaMemcpyAsync) *next;
static int file;

static void start(void) {
    const char *path = getenv("STOPWATCH_FILE");
    void *runtime = dlopen(RUNTIME, RTLD_LAZY | RTLD_NOLOAD);
    next = dlsym(runtime ? runtime : RTLD_NEXT, "cudaMemcpyAsync");
    file = path ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (!next || file < 0)
        abort();
}

static void add(double seconds) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static double sum;
    pthread_mutex_lock(&mutex);
    sum += seconds;
    if (pwrite(file, &sum, sizeof sum, 0) != sizeof sum)
        abort();
    pthread_mutex_unlock(&mutex);
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    const double began = clock_seconds();
    const int result = next(to, from, size, kind, stream);
    if (kind == HOST_TO_DEVICE)
        add(clock_seconds() - began);
    return result;
}
