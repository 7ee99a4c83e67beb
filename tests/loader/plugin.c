#include "tests/loader/plugin.h"

#include <dlfcn.h>

void *plugin_look_up(void *handle, const char *name) {
    void *volatile found = dlsym(handle, name); // a tail call would make the probe the caller
    return found;
}

int cudnnGetVersion(void) {
    void *backend = dlopen("libbackend.so", RTLD_LAZY);
    int (*version)(void) = backend ? dlsym(backend, "cudnnGetVersion") : 0;
    return version ? version() : -1;
}
