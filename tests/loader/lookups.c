// Cases about finding functions. This program is not linked with the driver.
#include "tests/loader/plugin.h"
#include "tests/loader/probe.h"
#include "tests/loader/versions.h"

#include <cudaTypedefs.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weightpool.h>

#define ALLOCATOR "cuMemAlloc_v2"
#define LARGE ((size_t)8 << 20)
#define TAKE(library, name) ((__typeof__(&(name)))symbol_in(library, #name))

void *old_dlsym(void *handle, const char *name);
__asm__(".symver old_dlsym, dlsym@" OLDEST_DLSYM);

static void scopes(char **arguments) {
    (void)arguments;
    __auto_type look_up = TAKE(open_library("libplugin.so", RTLD_LOCAL), plugin_look_up);
    observe("next after the plugin", "%s", owner_of(look_up(RTLD_NEXT, "plugin_look_up")));
    observe("cu name after the plugin", "%s", owner_of(look_up(RTLD_NEXT, "cudnnGetVersion")));
    observe("default for the plugin", "%s", owner_of(look_up(RTLD_DEFAULT, "plugin_look_up")));
    observe("default for the program", "%s", owner_of(dlsym(RTLD_DEFAULT, "plugin_look_up")));
    observe("next after the program", "%s", owner_of(dlsym(RTLD_NEXT, "puts")));
}

static void repeats(char **arguments) {
    void *driver = open_library(DRIVER, RTLD_GLOBAL);
    void *const handles[] = {RTLD_NEXT, RTLD_DEFAULT, driver};
    for (char **name = arguments; *name; name++) {
        int stable = 0;
        for (int i = 0; i < 3; i++) {
            void *first = dlsym(handles[i], *name);
            stable += first && first == dlsym(handles[i], *name);
        }
        observe(*name, "%d", stable);
    }
}

// Arguments: "handle", "default", "next" or "no-driver", and the names in the order of look-up.
static void errors(char **arguments) {
    const char *way = arguments[0];
    void *handle = strcmp(way, "no-driver") == 0 ? RTLD_DEFAULT : open_library(DRIVER, RTLD_GLOBAL);
    if (strcmp(way, "handle") != 0)
        handle = strcmp(way, "next") == 0 ? RTLD_NEXT : RTLD_DEFAULT;
    for (char **name = arguments + 1; *name; name++) {
        errno = EDOM;
        void *found = dlsym(handle, *name);
        int after = errno;
        const char *message = dlerror();
        const char *named = message ? strrchr(message, ' ') + 1 : "nothing";
        observe(*name, "%s, dlerror names %s, errno %s", found ? "found" : "absent", named,
                after == EDOM ? "kept" : "changed");
    }
}

static void dlsym_versions(char **arguments) {
    (void)arguments;
    void *driver = open_library(DRIVER, RTLD_LOCAL);
    observe("old", "%s", owner_of(old_dlsym(driver, ALLOCATOR)));
    observe("current", "%s", owner_of(dlsym(driver, ALLOCATOR)));
}

static void handles(char **arguments) {
    (void)arguments;
    open_library(DRIVER, RTLD_LOCAL);
    void *plugin = open_library("libplugin.so", RTLD_GLOBAL);
    observe("forwarded", "%d", TAKE(plugin, cudnnGetVersion)());
    observe("allocator in libc", "%s", owner_of(dlsym(open_library("libc.so.6", 0), ALLOCATOR)));
    observe("allocator in the plugin", "%s", owner_of(dlsym(plugin, ALLOCATOR)));
}

static void binding(char **arguments) {
    int flags = strcmp(arguments[0], "deep") == 0 ? RTLD_DEEPBIND : RTLD_LOCAL;
    void *plugin = open_library("libplugin-cuda.so", flags);
    void *driver = open_library(DRIVER, RTLD_LOCAL);
    __auto_type look_up = TAKE(plugin, plugin_look_up);
    observe("linked", "%s", owner_of(TAKE(plugin, plugin_allocator)()));
    observe("by handle", "%s", owner_of(look_up(driver, ALLOCATOR)));
    observe("by default", "%s", owner_of(look_up(RTLD_DEFAULT, ALLOCATOR)));
    void *(*libc_dlsym)(void *, const char *) = dlvsym(RTLD_DEFAULT, "dlsym", OLDEST_DLSYM);
    observe("through dlvsym", "%s", owner_of(libc_dlsym(driver, ALLOCATOR)));
}

static void *find_allocator(void *driver, const char *door) {
    if (strcmp(door, "resolver") != 0)
        return symbol_in(strcmp(door, "symbol") == 0 ? RTLD_DEFAULT : driver, ALLOCATOR);
    void *found = NULL;
    PFN_cuGetProcAddress_v12000 resolve = symbol_in(driver, "cuGetProcAddress_v2");
    resolve("cuMemAlloc", &found, 12000, 0, NULL);
    return found;
}

// Makes one large allocation through the door "symbol", "handle" or "resolver".
static void allocate(char **arguments) {
    void *driver = open_library(DRIVER, RTLD_GLOBAL);
    CUcontext context = NULL;
    CUdeviceptr address = 0;
    observe("init", "%d", TAKE(driver, cuInit)(0));
    TAKE(driver, cuDevicePrimaryCtxRetain)(&context, 0);
    TAKE(driver, cuCtxSetCurrent)(context);
    PFN_cuMemAlloc_v3020 allocator = find_allocator(driver, arguments[0]);
    observe("result", "%d", allocator(&address, LARGE));

    struct weightpool_counters counters = {0};
    (void)WEIGHTPOOL_READ_COUNTERS(&counters);
    observe("ours", "%d", (int)(counters.private_bytes / LARGE));
    const int *count = dlsym(RTLD_DEFAULT, "layer_allocations");
    void *const *found_at_start = dlsym(RTLD_DEFAULT, "layer_found_at_start");
    if (count && found_at_start) {
        observe("layer", "%d", *count);
        observe("found at start", "%s", owner_of(*found_at_start));
    }
}

static void describe_variant(const char *request, CUresult result, int status, void *function) {
    Dl_info found = {0};
    if (function)
        dladdr(function, &found);
    observe(request, "%d %d %s %s", result, status, found.dli_sname ? found.dli_sname : "-",
            owner_of(function));
}

// Arguments: versions with commas between them, and base names.
static void variants(char **arguments) {
    void *driver = open_library(DRIVER, RTLD_LOCAL);
    PFN_cuGetProcAddress_v11030 old = symbol_in(driver, "cuGetProcAddress");
    PFN_cuGetProcAddress_v12000 current = dlsym(driver, "cuGetProcAddress_v2");
    for (char *word = strtok(arguments[0], ","); word; word = strtok(NULL, ","))
        for (char **name = arguments + 1; *name; name++)
            for (unsigned flags = 0; flags <= 2; flags++) {
                const int version = (int)strtol(word, NULL, 10);
                CUdriverProcAddressQueryResult status = 0;
                void *function = NULL;
                // Flags 0 and 1 mean the same, so one of them can stand for the old resolver.
                CUresult result = current && flags != 1
                                      ? current(*name, &function, version, flags, &status)
                                      : old(*name, &function, version, flags);
                char request[128];
                snprintf(request, sizeof request, "%s %d %u", *name, version, flags);
                describe_variant(request, result, (int)status, function);
            }
}

const struct probe_case PROBE_CASES[] = {
    {"scopes", scopes},     {"repeats", repeats},   {"errors", errors},
    {"handles", handles},   {"binding", binding},   {"dlsym-versions", dlsym_versions},
    {"allocate", allocate}, {"variants", variants}, {0},
};
