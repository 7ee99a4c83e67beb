#include "shim/cli/min_free.h"

#include "shim/base/log.h"
#include "shim/base/thread.h"
#include "shim/cli/card.h"
#include "shim/cli/gpus/probe.h"
#include "shim/cli/session.h"

static uint64_t wanted_bytes;

bool min_free_prepare(uint64_t bytes, struct failure *failure) {
    if (!card_load_nvml())
        return fail(failure, "--min-free needs NVML, the driver's " NVML_LIBRARY);
    wanted_bytes = bytes;
    return true;
}

static void hold_on(const struct session *session, struct gpu_id gpu) {
    uint64_t free_bytes = 0;
    const int error = card_read_free(gpu, &free_bytes);
    if (error && FIRST_TIME())
        log_warn("cannot hold --min-free on %s: NVML gives error %d", text_uuid(gpu.bytes).text,
                 error);
    const uint64_t evicted = error || free_bytes >= wanted_bytes
                                 ? 0
                                 : session_evict(session, gpu, wanted_bytes - free_bytes);
    if (evicted)
        log_info("evicted %s of idle weights from %s, to keep %s free", text_gib(evicted).text,
                 text_uuid(gpu.bytes).text, text_gib(wanted_bytes).text);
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
