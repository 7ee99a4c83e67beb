/* The first door is an exported function for each row of the table. The other two lead there:
 * dlsym.c, and cuGetProcAddress, through which the CUDA runtime gets every function. */

/* Makes cuda.h declare every variant under its own symbol, and cudaTypedefs.h name the old ones. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
#include <string.h>

#include "preload/binding.h"
#include "preload/newer_calls.h"
#include "preload/shapes.h"

#define NONE (-1)

/* One of the driver's two forms of cuGetProcAddress. */
struct resolver {
    PFN_cuGetProcAddress_v11030 v1;
    PFN_cuGetProcAddress_v12000 v2;
};

static bool is_variant(int id, const void *function) {
    return function == binding_driver[id] || function == binding_next[id] ||
           function == entries[id].hook;
}

/* What the headers say that the request means: the newest variant that is not too new. */
static int expected_variant(const char *name, int version, bool per_thread) {
    int best = NONE;
    for (int id = 0; id < ENTRY_COUNT; id++) {
        const struct entry *entry = &entries[id];
        if (entry->version > version || entry->per_thread > per_thread ||
            strcmp(entry->name, name) != 0)
            continue;
        if (best == NONE || entry->version > entries[best].version ||
            (entry->version == entries[best].version && entry->per_thread))
            best = id;
    }
    return best;
}

static int variant_by_address(const char *name, const void *function) {
    for (int id = 0; id < ENTRY_COUNT; id++)
        if (is_variant(id, function) && strcmp(entries[id].name, name) == 0)
            return id;
    return NONE;
}

/* The answer need not be an exported symbol: it may be the driver's inner function, or another
 * interposer's wrapper. It is still that variant if asking for exactly that one gives the same. */
static bool is_same_when_asked(struct resolver resolver, int id, const void *function) {
    const struct entry *entry = &entries[id];
    const cuuint64_t flags = entry->per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                               : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    void *exact = NULL;
    if (resolver.v2)
        resolver.v2(entry->name, &exact, entry->version, flags, NULL);
    else
        resolver.v1(entry->name, &exact, entry->version, flags);
    return exact == function;
}

static int identify(struct resolver resolver, const char *name, void *function, int version,
                    cuuint64_t flags) {
    const int expected =
        expected_variant(name, version, flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    /* First, because the driver may give two variants one address. */
    if (expected != NONE && is_variant(expected, function))
        return expected;
    const int found = variant_by_address(name, function);
    if (found != NONE || expected == NONE)
        return found;
    if (is_same_when_asked(resolver, expected, function)) {
        atomic_compare_exchange_strong(&binding_driver[expected], &(void *){NULL}, function);
        binding_next[expected] = function;
        return expected;
    }
    if (entries[expected].risk == RISKY)
        memory_disable_sharing(name, version);
    return NONE;
}

/* The driver has answered in *function. Replaces that by the hook of the same variant, if any. */
static void resolver_substitute(struct resolver resolver, const char *name, void **function,
                                int version, cuuint64_t flags) {
    if (!binding_may_be_hooked(name) || !function || !*function)
        return;
    const int id = identify(resolver, name, *function, version, flags);
    if (id != NONE)
        *function = entries[id].hook;
    if (trace_enabled)
        trace_lookup(name, "resolver", version, id != NONE);
}

#define ENTRY(symbol, name, version, type, is_per_thread, risk, parameters, arguments, SHAPE, ...) \
    EXPORTED CUresult symbol parameters;                                                           \
    _Static_assert(__builtin_types_compatible_p(__typeof__(&(symbol)), type),                      \
                   #symbol " differs from " #type);                                                \
    CUresult symbol parameters {                                                                   \
        __attribute__((unused)) const bool per_thread = is_per_thread;                             \
        const bool reentered = binding_in_hook;                                                    \
        type next = binding_next[ENTRY_##symbol];                                                  \
        if (UNLIKELY(!next || reentered) && !(next = binding_route(ENTRY_##symbol)))               \
            return CUDA_ERROR_NOT_INITIALIZED;                                                     \
        CUresult result;                                                                           \
        binding_in_hook = true;                                                                    \
        if (UNLIKELY(reentered || !memory_active)) {                                               \
            result = next arguments;                                                               \
        } else {                                                                                   \
            SHAPE(next arguments, __VA_ARGS__);                                                    \
        }                                                                                          \
        binding_in_hook = reentered;                                                               \
        return result;                                                                             \
    }
#include "preload/entries.def"
#undef ENTRY

const struct entry entries[ENTRY_COUNT] = {
#define ENTRY(symbol, name, version, type, per_thread, risk, ...)                                  \
    {#symbol, name, version, per_thread, risk, symbol},
#include "preload/entries.def"
#undef ENTRY
};
