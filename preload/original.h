/* For our hooks of other libraries than the driver: finds the function that the caller would have
 * reached without us. The library may be outside the global scope, and a process may hold two
 * versions of it, so the answer depends on the caller. */
#ifndef WEIGHTPOOL_PRELOAD_ORIGINAL_H
#define WEIGHTPOOL_PRELOAD_ORIGINAL_H

#include "shim/guard/handle_map.h"

struct original {
    const char *symbol;
    const char *library;         /* an fnmatch() pattern for the path of the one that defines it */
    struct handle_map by_caller; /* from return addresses */
};

/* NULL if nothing but our hook has that name. `caller` may be NULL. Disturbs dlerror(). */
void *original_search(struct original *original, const void *caller);

static inline void *original_for(struct original *original, const void *caller) {
    void *function = handle_map_get(&original->by_caller, caller);
    return LIKELY(function) ? function : original_search(original, caller);
}

/* Whether dlsym() would find our hook through this handle, with nothing behind it. */
bool original_is_missing(struct original *original, void *handle);

/* Our hook of that name in PyTorch, cuBLAS or NVML, or NULL. */
struct original *original_in_pytorch(const char *symbol);
struct original *original_in_cublas(const char *symbol);
struct original *original_in_nvml(const char *symbol);

/* Our hook if dlsym() has found NVML's own function of that name. Otherwise `found`. */
void *original_replace_in_nvml(const char *symbol, void *found);

#endif
