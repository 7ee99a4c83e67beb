#include "shim/cli/gpus/inventory.h"

#include <poll.h>

#include "shim/cli/cli.h"
#include "shim/cli/gpus/probe.h"
#include "shim/cli/gpus/visible.h"

#define QUERY_SECONDS 5

static void update(struct inventory *inventory, const struct probe *cuda,
                   const struct probe *nvml) {
    inventory->count =
        visible_gpus(&cuda->findings, &nvml->findings, getenv(MASK_VARIABLE), inventory->gpus);
}

/* NVML may go on measuring GPUs that are masked. */
static bool waits_for_nvml(const struct inventory *inventory, const struct probe *nvml) {
    bool waits = nvml->findings.listing == LISTING_PENDING;
    for (size_t i = 0; i < inventory->count; i++)
        waits |= !inventory->gpus[i].complete;
    return waits && nvml->pipe >= 0;
}

static void give_up_on(struct inventory *inventory, struct probe *probe) {
    inventory->timed_out = true;
    fail(&probe->findings.problem, "%s did not answer within %d s", probe->subject, QUERY_SECONDS);
}

static void gather(struct inventory *inventory, struct probe *cuda, struct probe *nvml) {
    int64_t deadline = clock_now() + QUERY_SECONDS * SECOND;
    for (;;) {
        update(inventory, cuda, nvml);
        bool cuda_is_due = cuda->findings.listing == LISTING_PENDING;
        bool nvml_is_due = waits_for_nvml(inventory, nvml);
        int64_t left = deadline - clock_now();
        if (left <= 0 && cuda_is_due)
            give_up_on(inventory, cuda);
        if (left <= 0 && nvml_is_due)
            give_up_on(inventory, nvml);
        if (left <= 0 || !(cuda_is_due || nvml_is_due))
            return;
        struct pollfd pipes[] = {{cuda->pipe, POLLIN, 0}, {nvml->pipe, POLLIN, 0}};
        poll(pipes, LENGTH(pipes), (int)left);
        if (pipes[0].revents)
            probe_receive(cuda);
        if (pipes[1].revents)
            probe_receive(nvml);
    }
}

static void finish(struct inventory *inventory, struct probe *probe, const char *source) {
    probe_stop(probe);
    if (probe->findings.listing == LISTING_DONE)
        inventory->source = source;
    if (probe->findings.problem.text[0])
        inventory->problems[inventory->problem_count++] = probe->findings.problem;
    free(probe);
}

struct inventory *inventory_take(void) {
    struct inventory *inventory = cli_allocate(sizeof *inventory);
    struct probe *cuda = cli_allocate(sizeof *cuda), *nvml = cli_allocate(sizeof *nvml);
    probe_start(cuda, "the CUDA driver", query_driver);
    probe_start(nvml, "NVML", query_nvml);
    gather(inventory, cuda, nvml);
    finish(inventory, cuda, "driver");
    finish(inventory, nvml, "nvml");
    return inventory;
}
