#include "preload/resolver.h"

#include <string.h>

#include "preload/binding.h"
#include "shim/calls/calls.h"
#include "shim/trace/trace.h"

#define NONE (-1)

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

void resolver_substitute(struct resolver resolver, const char *name, void **function, int version,
                         cuuint64_t flags) {
    if (!binding_may_be_hooked(name) || !function || !*function)
        return;
    const int id = identify(resolver, name, *function, version, flags);
    if (id != NONE)
        *function = entries[id].hook;
    if (trace_enabled)
        trace_lookup(name, "resolver", version, id != NONE);
}
