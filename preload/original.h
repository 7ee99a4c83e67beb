/* For our hooks of other libraries than the driver: finds the function that the caller would have
 * reached without us. The library may be outside the global scope, and a process may hold two
 * versions of it, so the answer depends on the caller. */
#pragma once

#include "shim/base/handle_map.h"

struct original {
    const char *symbol;
    const char *library; /* an fnmatch() pattern for the path of the one that defines it */
    void *hook;          /* if a look-up on the library's handle is to give it too */
    void (*when_bypassed)(const char *symbol); /* if such a look-up cannot give it */
    void *_Atomic in_library;                  /* what such a look-up found */
    struct handle_map by_caller;               /* from return addresses */
};

/* NULL if nothing but our hook has that name. `caller` may be NULL. Disturbs dlerror(). */
void *original_search(struct original *original, const void *caller);

static inline void *original_for(struct original *original, const void *caller) {
    void *function = handle_map_get(&original->by_caller, caller);
    return LIKELY(function) ? function : original_search(original, caller);
}

/* Whether dlsym() would find our hook through this handle, with nothing behind it. */
bool original_is_missing(struct original *original, void *handle);

/* For one with a `hook`. An interposer after us may have taken that for the library's function, and
 * so call back. `active` is the one whose hook this thread is already in, or NULL. */
static inline void *original_past(struct original *original, const struct original *active,
                                  const void *caller) {
    return active == original && original->in_library ? original->in_library
                                                      : original_for(original, caller);
}

/* A handle of its library, which then stays open. NULL if that is not loaded. */
void *original_library(const struct original *original);

/* The `hook`, if a look-up has found the function that it leads to. Otherwise `found`. */
void *original_replace(struct original *original, void *found);

/* That of our hook with this name, or NULL. */
struct original *original_with_symbol(const char *symbol);
