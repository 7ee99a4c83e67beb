/* The hooks' table, and where each hook's call goes next. */
#pragma once

#include <stdatomic.h>

#include "shim/base/common.h"

#define EXPORTED __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

enum risk {
    SAFE,
    RISKY
};

enum entry_id {
#define ENTRY(symbol, ...) ENTRY_##symbol,
#include "preload/entries.def"
#undef ENTRY
    ENTRY_COUNT
};

struct entry {
    const char *symbol, *name;
    int version;
    bool per_thread;
    enum risk risk;
    void *hook;
};

extern const struct entry entries[ENTRY_COUNT];

/* The driver's own function, and the one that the program would have reached without us. They
 * differ if another interposer comes after this one. Both are NULL until the driver is bound. */
extern void *_Atomic binding_driver[ENTRY_COUNT];
extern void *_Atomic binding_next[ENTRY_COUNT];

/* Set while a hook runs. A call that comes back to us from below goes straight to the driver:
 * another interposer may have taken our hook for the real function. */
extern THREAD_LOCAL bool binding_in_hook;

/* Binds the driver if the program has loaded it. We never load it ourselves. It takes no lock of
 * ours around the loader's, and disturbs dlerror() if the driver was loaded after start-up. */
bool binding_establish(void);

/* For a hook that has no `binding_next` or was re-entered. NULL if nothing has that symbol. */
void *binding_route(enum entry_id id);

typedef void *lookup_function(void *handle, const char *symbol);

/* libc's dlsym, past ours and anybody else's. */
void *binding_lookup(void *handle, const char *symbol);

/* The rest of the name, or NULL. Not strncmp: a sanitizer's runtime looks that up through us before
 * its own can be called. */
static inline const char *binding_past_prefix(const char *name, const char *prefix) {
    for (; *prefix && *name == *prefix; prefix++)
        name++;
    return *prefix ? NULL : name;
}

static inline bool binding_may_be_hooked(const char *name) {
    return name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}
