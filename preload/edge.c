#include "preload/edge.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

#include "shim/memory/memory.h"

/* The oldest version of dlsym on each processor. Every later glibc keeps it. */
#if defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define DLSYM_VERSION "GLIBC_2.17"
#else
#error "weightpool supports x86-64 and aarch64"
#endif

typedef void *lookup_function(void *handle, const char *symbol);

void *_Atomic edge_driver[ENTRY_COUNT];
void *_Atomic edge_next[ENTRY_COUNT];
THREAD_LOCAL bool edge_inside;

static _Atomic bool bound;

void *edge_lookup(void *handle, const char *symbol) {
    static lookup_function *_Atomic real;
    if (!real)
        real = dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
    lookup_function *lookup = real;
    /* volatile: a tail call would make our caller the one that RTLD_NEXT starts from. */
    void *volatile found = lookup ? lookup(handle, symbol) : NULL;
    return found;
}

/* Threads may race to here, and all have found the same. */
static void publish(const struct driver *calls, const char *missing, void *const *in_driver,
                    void *const *next) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    if (!bound) {
        driver = *calls;
        memory_start(missing);
        for (int id = 0; id < ENTRY_COUNT; id++) {
            edge_driver[id] = in_driver[id];
            edge_next[id] = next[id];
        }
        bound = true;
    }
    pthread_mutex_unlock(&mutex);
}

bool edge_bind(void) {
    if (bound)
        return true;
    int saved_errno = errno;
    /* Never closed: the runtime unloads the driver when it fails, and we keep pointers into it. */
    void *library = dlopen(DRIVER_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        struct driver calls;
        const char *missing = driver_find(&calls, library, edge_lookup);
        void *in_driver[ENTRY_COUNT], *next[ENTRY_COUNT];
        for (int id = 0; id < ENTRY_COUNT; id++) {
            in_driver[id] = edge_lookup(library, entries[id].symbol);
            void *following = in_driver[id] ? edge_lookup(RTLD_NEXT, entries[id].symbol) : NULL;
            next[id] = following ? following : in_driver[id];
        }
        publish(&calls, missing, in_driver, next);
    }
    dlerror();
    errno = saved_errno;
    return library;
}

void *edge_route(enum entry_id id) {
    edge_bind();
    void *function = edge_inside ? edge_driver[id] : edge_next[id];
    if (!function && !edge_inside) {
        function = edge_lookup(RTLD_NEXT, entries[id].symbol);
        dlerror();
    }
    return function;
}
