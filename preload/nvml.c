/* Some engines take free memory from NVML, where idle weights look used. These hooks give them the
 * figure that cuMemGetInfo would. Monitors read `used`, which stays the card's own. */
#include <errno.h>
#include <nvml.h>
#include <string.h>

#include "preload/binding.h"
#include "preload/original.h"
#include "shim/calls/memory/memory.h"

#define NVML(name, ours)                                                                           \
    { .symbol = #name, .library = "*/libnvidia-ml*", .hook = (ours) }

enum {
    FIRST_VERSION,
    SECOND_VERSION
};

static struct original queries[] = {NVML(nvmlDeviceGetMemoryInfo, nvmlDeviceGetMemoryInfo),
                                    NVML(nvmlDeviceGetMemoryInfo_v2, nvmlDeviceGetMemoryInfo_v2)};
static struct original get_uuid = NVML(nvmlDeviceGetUUID, NULL);

static THREAD_LOCAL const struct original *in_query;

static nvmlReturn_t ask(int version, const void *caller, nvmlDevice_t device, void *out) {
    const struct original *outer = in_query;
    nvmlReturn_t (*next)(nvmlDevice_t, void *) = original_past(&queries[version], outer, caller);
    in_query = &queries[version];
    const nvmlReturn_t result = next ? next(device, out) : NVML_ERROR_FUNCTION_NOT_FOUND;
    in_query = outer;
    return result;
}

/* An operator's view of the card must stay true, and so must that of `keep --min-free`. */
static bool wants_true_figures(void) {
    const char *program = program_invocation_short_name;
    return in_query || binding_in_hook || strcmp(program, "nvidia-smi") == 0 ||
           strcmp(program, "weightpool") == 0;
}

static void adjust(const void *caller, nvmlDevice_t device, uint64_t usable_bytes,
                   unsigned long long *free_bytes) {
    __typeof__(nvmlDeviceGetUUID) *name = original_for(&get_uuid, caller);
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    if (name && name(device, uuid, sizeof uuid) == NVML_SUCCESS)
        *free_bytes = memory_free_for_nvml(uuid, *free_bytes, usable_bytes);
}

EXPORTED nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    const void *caller = __builtin_return_address(0);
    const nvmlReturn_t result = ask(SECOND_VERSION, caller, device, memory);
    if (result == NVML_SUCCESS && !wants_true_figures())
        adjust(caller, device, excess(memory->total, memory->reserved), &memory->free);
    return result;
}

EXPORTED nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    const void *caller = __builtin_return_address(0);
    const nvmlReturn_t result = ask(FIRST_VERSION, caller, device, memory);
    if (result != NVML_SUCCESS || wants_true_figures())
        return result;
    /* A limit in percent is of what CUDA sees, which is without the driver's reserve. */
    nvmlMemory_v2_t details = {.version = nvmlMemory_v2};
    if (ask(SECOND_VERSION, caller, device, &details) != NVML_SUCCESS)
        details.reserved = 0;
    adjust(caller, device, excess(memory->total, details.reserved), &memory->free);
    return result;
}

struct original *original_in_nvml(const char *symbol) {
    return original_among(queries, LENGTH(queries), symbol);
}
