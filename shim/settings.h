/* The WEIGHTPOOL_ variables, which are also the flags of `weightpool run`. */
#pragma once

#include <limits.h>

#include "shim/base/log.h"
#include "shim/base/values.h"

#define SETTING_PREFIX "WEIGHTPOOL_"
#define LABEL_CAPACITY 256

enum mode {
    MODE_AUTO,
    MODE_READ,
    MODE_WRITE,
    MODE_TRACE,
    MODE_OFF
};

extern const char *const mode_names[];

struct settings {
    char directory[PATH_MAX]; /* absolute */
    char model[LABEL_CAPACITY];
    enum mode mode;
    bool strict;
    bool external_keeper;
    int64_t timeout, linger;
    bool guard;
    bool uploads_only; /* weights that kernels made are not looked for */
    bool trust_files;
    struct amount memory_limit;
    struct amount host_memory; /* a share is of what the host has available */
    bool swaps;
    int64_t swap_after; /* this long without work for the GPU */
    char failover[LABEL_CAPACITY];
    enum log_level log;
    char trace[PATH_MAX]; /* absolute */
};

struct setting {
    const char *variable; /* WEIGHTPOOL_MEMORY_LIMIT */
    const char *flag;     /* memory-limit */
    const char *accepted; /* completes "expected ..." */
    /* Leaves `into` alone if it fails. */
    bool (*parse)(const char *text, struct settings *into);
};

/* Ends with an entry whose variable is NULL. */
extern const struct setting setting_table[];

/* This process's settings, once settings_load() has run. */
extern struct settings settings;

/* Whether weights that kernels made are looked for, which takes the guard's view of launches. */
static inline bool settings_find_weights(void) {
    return settings.guard && !settings.uploads_only;
}

/* Whether weights are sealed before a second process wants them. */
static inline bool settings_seal_at_once(void) {
    return settings.mode == MODE_WRITE || settings.mode == MODE_READ || settings.failover[0];
}

/* The setting with this flag, or NULL. */
const struct setting *setting_of_flag(const char *flag);

/* The setting whose variable is the first `length` bytes of `name`, or NULL. */
const struct setting *setting_of_variable(const char *name, size_t length);

void settings_defaults(struct settings *into);

/* An empty value leaves the setting as it is. */
bool setting_apply(const struct setting *setting, const char *text, struct settings *into,
                   struct failure *failure);

/* What the environment says now, without a word about bad values. */
void settings_peek(struct settings *into);

/* Reads the environment. A bad value or an unknown name warns, and the default stands. */
void settings_load(void);
