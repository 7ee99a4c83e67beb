#include "shim/cli/status/cards.h"

#include <poll.h>
#include <sys/wait.h>

#include "shim/arbiter/protocol.h"
#include "shim/cli/gpus/probe.h"

static bool is_awaited(const struct findings *findings) {
    bool awaited = findings->listing == LISTING_PENDING;
    for (const struct gpu *gpu = findings->gpus; gpu < findings->gpus + findings->count; gpu++)
        awaited |= !gpu->complete && gpu->used_bytes == UNKNOWN;
    return awaited;
}

/* Returns whether NVML has answered in time. */
static bool ask(struct probe *probe) {
    const int64_t deadline = clock_now() + REQUEST_DEADLINE;
    probe_start(probe, "NVML", query_nvml);
    while (probe->pipe >= 0 && is_awaited(&probe->findings) && clock_now() < deadline)
        if (poll(&(struct pollfd){probe->pipe, POLLIN, 0}, 1, (int)MAX(deadline - clock_now(), 0)) >
            0)
            probe_receive(probe);
    probe_stop(probe);
    return clock_now() < deadline;
}

void cards_measure(struct cards *cards) {
    static struct probe probe;
    static bool is_stuck;
    cards->count = 0;
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    /* A child that hangs in a sick driver cannot be killed, and each scrape would add one. */
    if (is_stuck && waitpid(probe.child, NULL, WNOHANG) == 0)
        return;
    probe = (struct probe){0};
    is_stuck = !ask(&probe);
    for (size_t i = 0; i < probe.findings.count; i++) {
        const struct gpu *gpu = &probe.findings.gpus[i];
        struct card card = {.index = (uint64_t)gpu->index,
                            .total_bytes = (uint64_t)gpu->usable_bytes,
                            .free_bytes =
                                excess((uint64_t)gpu->usable_bytes, (uint64_t)gpu->used_bytes)};
        if (gpu->usable_bytes > 0 && gpu_id_parse(gpu->uuid, &card.gpu))
            cards->items[cards->count++] = card;
    }
}

const struct card *cards_find(const struct cards *cards, struct gpu_id gpu) {
    for (size_t i = 0; i < cards->count; i++)
        if (gpu_id_equal(cards->items[i].gpu, gpu))
            return &cards->items[i];
    return NULL;
}
