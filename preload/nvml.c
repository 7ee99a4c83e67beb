/* Some engines take free memory from NVML, where idle weights look used. These hooks give them the
 * figure that cuMemGetInfo would. */
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <nvml.h>
#include <string.h>

#include "preload/binding.h"
#include "preload/original.h"
#include "shim/calls/memory/memory.h"

#define NVML_FILES "*/libnvidia-ml*"
#define NVML(name)                                                                                 \
    { .symbol = #name, .library = NVML_FILES }

struct query {
    struct original original;
    void *hook;
    void *_Atomic in_library; /* what our hook last took the place of, in dlsym() */
};

static struct query first_version = {NVML(nvmlDeviceGetMemoryInfo), nvmlDeviceGetMemoryInfo, NULL};
static struct query second_version = {NVML(nvmlDeviceGetMemoryInfo_v2), nvmlDeviceGetMemoryInfo_v2,
                                      NULL};
static struct original get_uuid = NVML(nvmlDeviceGetUUID);

/* An interposer after us may have taken our hook for NVML's function, and so call back. */
static THREAD_LOCAL bool in_query;

static nvmlReturn_t ask(struct query *query, const void *caller, nvmlDevice_t device, void *out) {
    const bool reentered = in_query;
    nvmlReturn_t (*next)(nvmlDevice_t, void *) = reentered ? query->in_library : NULL;
    if (!next)
        next = original_for(&query->original, caller);
    in_query = true;
    const nvmlReturn_t result = next ? next(device, out) : NVML_ERROR_FUNCTION_NOT_FOUND;
    in_query = reentered;
    return result;
}

/* An operator's view of the card must stay true, and so must that of `keep --min-free`. */
static bool wants_true_figures(void) {
    const char *program = program_invocation_short_name;
    return in_query || binding_in_hook || strcmp(program, "nvidia-smi") == 0 ||
           strcmp(program, "weightpool") == 0;
}

static void adjust(const void *caller, nvmlDevice_t device, uint64_t usable_bytes,
                   unsigned long long *free_bytes, unsigned long long *used_bytes) {
    __typeof__(nvmlDeviceGetUUID) *name = original_for(&get_uuid, caller);
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    if (!name || name(device, uuid, sizeof uuid) != NVML_SUCCESS)
        return;
    const uint64_t reported = memory_free_for_nvml(uuid, *free_bytes, usable_bytes);
    *used_bytes = excess(*used_bytes + *free_bytes, reported);
    *free_bytes = reported;
}

EXPORTED nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    const void *caller = __builtin_return_address(0);
    const nvmlReturn_t result = ask(&second_version, caller, device, memory);
    if (result == NVML_SUCCESS && !wants_true_figures())
        adjust(caller, device, excess(memory->total, memory->reserved), &memory->free,
               &memory->used);
    return result;
}

EXPORTED nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    const void *caller = __builtin_return_address(0);
    const nvmlReturn_t result = ask(&first_version, caller, device, memory);
    if (result != NVML_SUCCESS || wants_true_figures())
        return result;
    /* A limit in percent is of what CUDA sees, which is without the driver's reserve. */
    nvmlMemory_v2_t details = {.version = nvmlMemory_v2};
    if (ask(&second_version, caller, device, &details) != NVML_SUCCESS)
        details.reserved = 0;
    adjust(caller, device, excess(memory->total, details.reserved), &memory->free, &memory->used);
    return result;
}

static struct query *query_of(const char *symbol) {
    if (strcmp(symbol, first_version.original.symbol) == 0)
        return &first_version;
    return strcmp(symbol, second_version.original.symbol) == 0 ? &second_version : NULL;
}

struct original *original_in_nvml(const char *symbol) {
    struct query *query = query_of(symbol);
    return query ? &query->original : NULL;
}

void *original_replace_in_nvml(const char *symbol, void *found) {
    struct query *query = query_of(symbol);
    Dl_info file;
    if (!query || !found || !dladdr(found, &file) || fnmatch(NVML_FILES, file.dli_fname, 0) != 0)
        return found;
    query->in_library = found;
    return query->hook;
}
