// cusim-stat: the state of the simulated host, as JSON.
#include "tests/sim/driver/host/capacity.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_gpu(unsigned index) {
    const struct host_gpu *gpu = &host->gpus[index];
    char uuid[UUID_TEXT_SIZE];
    host_gpu_uuid_text(index, uuid);
    printf("{\"index\":%u,\"uuid\":\"%s\",\"total\":%" PRIu64 ",\"used\":%" PRIu64
           ",\"peak\":%" PRIu64 ",\"handles\":%" PRIu64 "}",
           index, uuid, host_memory, gpu->used, gpu->peak, gpu->handles);
}

static void print_process(const struct host_process *process) {
    printf(
        "{\"pid\":%d,\"alive\":%s,\"htod_bytes\":%" PRIu64 ",\"dtoh_bytes\":%" PRIu64
        ",\"dtod_bytes\":%" PRIu64 ",\"launches\":%" PRIu64 ",\"faults\":%" PRIu64 ",\"calls\":{",
        process->pid, host_process_alive(process->serial) ? "true" : "false", process->htod_bytes,
        process->dtoh_bytes, process->dtod_bytes, process->launches, process->faults);
    const char *separator = "";
    for (unsigned i = 0; i < HOST_MAX_CALLS; i++) {
        if (!process->calls[i])
            continue;
        printf("%s\"%.*s\":%" PRIu64, separator, HOST_CALL_NAME_SIZE, host->call_names[i],
               process->calls[i]);
        separator = ",";
    }
    fputs("}}", stdout);
}

int main(int argc, char **argv) {
    bool reset_peak = argc == 2 && strcmp(argv[1], "--reset-peak") == 0;
    if (argc > 1 && !reset_peak) {
        fputs("usage: cusim-stat [--reset-peak]\n", stderr);
        return 2;
    }
    if (!host_open())
        return 1;
    capacity_sweep();

    fputs("{\"gpus\":[", stdout);
    for (unsigned i = 0; i < host_gpu_count; i++) {
        if (reset_peak)
            host->gpus[i].peak = host->gpus[i].used;
        fputs(i ? "," : "", stdout);
        print_gpu(i);
    }
    struct host_gpu *own = &host->gpus[HOST_OWN_MEMORY];
    if (reset_peak)
        own->peak = own->used;
    printf("],\"host_backed\":{\"used\":%" PRIu64 ",\"peak\":%" PRIu64 "},\"processes\":[",
           own->used, own->peak);
    const char *separator = "\n";
    for (unsigned i = 0; i <= host->last_process && i < HOST_MAX_PROCESSES; i++) {
        if (!host->processes[i].serial)
            continue;
        fputs(separator, stdout);
        print_process(&host->processes[i]);
        separator = ",\n";
    }
    puts("]}");
    return fflush(stdout) != 0;
}
