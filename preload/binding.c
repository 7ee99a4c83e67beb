#include "preload/binding.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

#include "preload/libc.h"
#include "shim/base/thread.h"
#include "shim/calls/calls.h"

typedef void *lookup_function(void *handle, const char *symbol);

void *_Atomic binding_driver[ENTRY_COUNT];
void *_Atomic binding_next[ENTRY_COUNT];
THREAD_LOCAL bool binding_in_hook;

struct findings {
    struct driver calls;
    const char *missing;
    void *in_driver[ENTRY_COUNT], *next[ENTRY_COUNT];
};

static struct findings early;
static _Atomic bool found_early, bound;

void *binding_lookup(void *handle, const char *symbol) {
    static lookup_function *_Atomic real;
    if (!real)
        real = libc_lookup_function("dlsym");
    lookup_function *lookup = real;
    /* volatile: a tail call would make our caller the one that RTLD_NEXT starts from. */
    void *volatile found = lookup ? lookup(handle, symbol) : NULL;
    return found;
}

static bool search(struct findings *findings) {
    /* Never closed: the runtime unloads the driver when it fails, and we keep pointers into it. */
    void *library = dlopen(DRIVER_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        findings->missing = driver_find(&findings->calls, library, binding_lookup);
        for (int id = 0; id < ENTRY_COUNT; id++) {
            void *own = binding_lookup(library, entries[id].symbol);
            void *following = own ? binding_lookup(RTLD_NEXT, entries[id].symbol) : NULL;
            findings->in_driver[id] = own;
            findings->next[id] = following ? following : own;
        }
    }
    dlerror();
    return library;
}

/* Any look-up discards the message that dlerror() holds for the program. So a driver that the
 * program is linked with is searched now, before there is one. */
__attribute__((constructor)) static void search_early(void) {
    int saved_errno = errno;
    found_early = binding_lookup(RTLD_NEXT, "cuInit") && search(&early);
    dlerror();
    errno = saved_errno;
}

/* Threads may race to here, and all have found the same. */
static void publish(const struct findings *findings) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    MUTEX_SCOPE(&mutex);
    if (!bound) {
        driver = findings->calls;
        memory_start(findings->missing);
        for (int id = 0; id < ENTRY_COUNT; id++) {
            binding_driver[id] = findings->in_driver[id];
            binding_next[id] = findings->next[id];
        }
        bound = true;
    }
}

bool binding_establish(void) {
    if (bound)
        return true;
    int saved_errno = errno;
    struct findings late;
    if (found_early)
        publish(&early);
    else if (search(&late))
        publish(&late);
    errno = saved_errno;
    return bound;
}

void *binding_route(enum entry_id id) {
    binding_establish();
    void *function = binding_in_hook ? binding_driver[id] : binding_next[id];
    if (!function && !binding_in_hook) {
        function = binding_lookup(RTLD_NEXT, entries[id].symbol);
        dlerror();
    }
    return function;
}
