#include "preload/original.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

#include "preload/binding.h"

struct search {
    const char *pattern;
    char path[PATH_MAX];
};

static Dl_info file_of(const void *address) {
    Dl_info file = {0};
    return address && dladdr(address, &file) ? file : (Dl_info){.dli_fname = ""};
}

static bool is_ours(const void *function) {
    return file_of(function).dli_fbase == file_of(original_search).dli_fbase;
}

/* In that file or those that it needs. If it is there, the file stays open: we keep the address. */
static void *look_in(const char *path, const char *symbol) {
    void *file = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *function = file ? binding_lookup(file, symbol) : NULL;
    if (is_ours(function))
        function = NULL;
    if (file && !function)
        dlclose(file);
    return function;
}

static int note_if_library(struct dl_phdr_info *file, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    if (fnmatch(search->pattern, file->dlpi_name, 0) != 0)
        return 0;
    snprintf(search->path, sizeof search->path, "%s", file->dlpi_name);
    return 1;
}

static void *find(const struct original *original, const void *caller) {
    const char *symbol = original->symbol;
    const char *next = file_of(binding_lookup(RTLD_NEXT, symbol)).dli_fname;
    /* Another interposer keeps its turn. Another version of the library must not get the call. */
    void *function = fnmatch(original->library, next, 0) ? look_in(next, symbol) : NULL;
    if (function)
        return function;
    function = look_in(file_of(caller).dli_fname, symbol);
    if (function && fnmatch(original->library, file_of(function).dli_fname, 0) == 0)
        return function;
    if (original->in_library)
        return original->in_library;
    if (*next)
        return look_in(next, symbol);
    /* The caller has the library linked in, unless it is an interposer that comes before us. */
    if (function && function != binding_lookup(dlopen(NULL, RTLD_LAZY), symbol))
        return function;
    /* After a tail call, or through a pointer, the return address is not in the importing file. */
    struct search search = {.pattern = original->library};
    dl_iterate_phdr(note_if_library, &search);
    return look_in(search.path, symbol);
}

void *original_search(struct original *original, const void *caller) {
    /* Never waited for, since a forked child may find it taken. The answer is then not kept. */
    static atomic_flag writing = ATOMIC_FLAG_INIT;
    const int saved_errno = errno;
    void *function = find(original, caller);
    dlerror();
    if (function && caller && !atomic_flag_test_and_set(&writing)) {
        handle_map_set(&original->by_caller, caller, function);
        atomic_flag_clear(&writing);
    }
    errno = saved_errno;
    return function;
}

bool original_is_missing(struct original *original, void *handle) {
    const bool searches = handle == RTLD_NEXT || handle == RTLD_DEFAULT;
    return (searches || is_ours(binding_lookup(handle, original->symbol))) &&
           !original_search(original, NULL);
}

void *original_library(const struct original *original) {
    struct search search = {.pattern = original->library};
    dl_iterate_phdr(note_if_library, &search);
    return *search.path ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

void *original_replace(struct original *original, void *found) {
    const char *path = file_of(found).dli_fname;
    /* A hook leads to one copy of its library, and to the current version of the function. */
    if (!original->in_library && fnmatch(original->library, path, 0) == 0 &&
        look_in(path, original->symbol) == found)
        original->in_library = found;
    if (found && found == original->in_library)
        return original->hook;
    if (found && original->when_bypassed && !is_ours(found))
        original->when_bypassed(original->symbol);
    return found;
}
