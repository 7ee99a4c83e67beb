#include "shim/cli/min_free.h"

#include <dlfcn.h>
#include <nvml.h>
#include <stdlib.h>
#include <string.h>

#include "shim/base/text.h"
#include "shim/base/thread.h"
#include "shim/cli/gpus/probe.h"
#include "shim/cli/session.h"

static uint64_t wanted_bytes;
static __typeof__(nvmlInit_v2) *initialise;
static __typeof__(nvmlDeviceGetHandleByUUID) *find_device;
static __typeof__(nvmlDeviceGetMemoryInfo) *read_memory;

bool min_free_prepare(uint64_t bytes, struct failure *failure) {
    void *library = dlopen(NVML_LIBRARY, RTLD_NOW);
    if (library) {
        initialise = dlsym(library, "nvmlInit_v2");
        find_device = dlsym(library, "nvmlDeviceGetHandleByUUID");
        read_memory = dlsym(library, "nvmlDeviceGetMemoryInfo");
    }
    if (!initialise || !find_device || !read_memory)
        return fail(failure, "--min-free needs NVML, the driver's " NVML_LIBRARY);
    wanted_bytes = bytes;
    return true;
}

static nvmlReturn_t query_free(struct gpu_id gpu, uint64_t *free_bytes) {
    static bool started;
    nvmlReturn_t result = started ? NVML_SUCCESS : initialise();
    started = result == NVML_SUCCESS;
    struct short_text uuid = text_uuid(gpu.bytes);
    nvmlDevice_t device = NULL;
    /* The driver's UUID does not say whether it is that of a MIG instance. */
    if (started && find_device(uuid.text, &device) != NVML_SUCCESS) {
        memcpy(uuid.text, (char[]){'M', 'I', 'G'}, 3);
        result = find_device(uuid.text, &device);
    }
    nvmlMemory_t memory = {0};
    if (result == NVML_SUCCESS)
        result = read_memory(device, &memory);
    *free_bytes = memory.free;
    return result;
}

static void hold_on(const struct session *session, struct gpu_id gpu) {
    static bool warned;
    uint64_t free_bytes = 0;
    const nvmlReturn_t result = query_free(gpu, &free_bytes);
    if (result != NVML_SUCCESS && !warned) {
        log_warn("cannot hold --min-free on %s: NVML gives error %d", text_uuid(gpu.bytes).text,
                 result);
        warned = true;
    }
    if (result != NVML_SUCCESS || free_bytes >= wanted_bytes)
        return;
    struct message message;
    message_init(&message, REQUEST_EVICT);
    message.body.evict = (struct evict_request){.gpu = gpu, .bytes = wanted_bytes - free_bytes};
    if (session_ask(session, &message, &(struct failure){""}) && message.body.evicted.bytes)
        log_info("evicted %s of idle weights from %s, to keep %s free",
                 text_gib(message.body.evicted.bytes).text, text_uuid(gpu.bytes).text,
                 text_gib(wanted_bytes).text);
}

static void look_at_gpus(void) {
    struct session session;
    struct failure ignored;
    struct gpu_listing *gpus = NULL;
    size_t count = 0;
    if (session_open(&session, &ignored) == SESSION_OPEN &&
        session_list_gpus(&session, &gpus, &count, &ignored))
        for (size_t i = 0; i < count; i++)
            if (gpus[i].idle_bytes)
                hold_on(&session, gpus[i].gpu);
    free(gpus);
    session_close(&session);
}

static void *watch(void *unused) {
    for (; wanted_bytes; clock_sleep(LISTENER_CHECK_INTERVAL))
        look_at_gpus();
    return unused;
}

void min_free_start(void) {
    if (wanted_bytes && !thread_start("min-free", watch, NULL))
        log_warn("cannot start the thread that holds --min-free");
}
