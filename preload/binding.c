/* Finds libc's and the driver's own functions behind ours, and does what is due at start-up. */
#include "preload/binding.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>

#include "shim/base/thread.h"
#include "shim/base/values.h"
#include "shim/calls/calls.h"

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

/* The start of a DT_GNU_HASH table. The filter's words, the buckets and the chains follow. */
struct hash_header {
    uint32_t bucket_count, first_symbol, filter_words, filter_shift;
};

static const void *table_of(const struct link_map *file, Elf64_Sxword tag) {
    for (const Elf64_Dyn *entry = file->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) /* The loader relocates the entry unless it is read-only. */
            return (const void *)(entry->d_un.d_ptr +
                                  (entry->d_un.d_ptr < file->l_addr ? file->l_addr : 0));
    return NULL;
}

/* We export both dlsym and dlvsym, so neither name leads to libc's. This reads one of the two from
 * libc's own symbol table. All their versions are one function. */
static void *libc_lookup_function(const char *name) {
    /* dladdr1 lies in the same file as they do, which before glibc 2.34 is libdl. */
    struct link_map *file = NULL;
    if (!dladdr1(dladdr1, &(Dl_info){0}, (void **)&file, RTLD_DL_LINKMAP))
        return NULL;
    const struct hash_header *header = table_of(file, DT_GNU_HASH);
    const Elf64_Sym *symbols = table_of(file, DT_SYMTAB);
    const char *names = table_of(file, DT_STRTAB);
    if (!header || !symbols || !names)
        return NULL;
    const uint32_t *buckets = (const void *)((const uint64_t *)(header + 1) + header->filter_words);
    const uint32_t *chains = buckets + header->bucket_count;
    uint32_t hash = 5381;
    for (const char *next = name; *next; next++)
        hash = hash * 33 + (unsigned char)*next;
    for (uint32_t index = buckets[hash % header->bucket_count]; index; index++) {
        const char *rest = binding_past_prefix(names + symbols[index].st_name, name);
        if (rest && !*rest)
            return (void *)(file->l_addr + symbols[index].st_value);
        if (chains[index - header->first_symbol] & 1)
            break;
    }
    return NULL;
}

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

/* The threaded loader of transformers places tensors differently in each run, so replicas would not
 * match. It has to be turned off before Python copies the environment. */
static void make_loads_repeatable(void) {
    static const char *const passive_modes[] = {"off", "trace"};
    /* libc's own: bash defines both, and its versions do not work before its main(). */
    char *(*get)(const char *) = binding_lookup(RTLD_NEXT, "getenv");
    int (*set)(const char *, const char *, int) = binding_lookup(RTLD_NEXT, "setenv");
    const char *mode = get ? get("WEIGHTPOOL_MODE") : NULL;
    if (set && (!mode || value_choice(mode, passive_modes, LENGTH(passive_modes)) < 0))
        set("HF_DEACTIVATE_ASYNC_LOAD", "1", 0);
}

/* All that happens in every process, with or without CUDA. */
__attribute__((constructor)) static void start(void) {
    int saved_errno = errno;
    /* Any look-up discards the message that dlerror() holds for the program. So a driver that the
     * program is linked with is searched now, before there is one. */
    found_early = binding_lookup(RTLD_NEXT, "cuInit") && search(&early);
    dlerror();
    make_loads_repeatable();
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
