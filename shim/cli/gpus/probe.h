/* Asks a library about the GPUs in a child process. A call into a sick GPU may never return, nor
 * let its process exit, so the command makes none itself. */
#pragma once

#include <sys/types.h>

#include "shim/cli/gpus/gpu.h"

#define NVML_LIBRARY "libnvidia-ml.so.1"

struct probe {
    const char *subject; /* "NVML" */
    pid_t child;
    int pipe; /* -1 once the child has ended */
    struct findings findings;
};

/* In the command. `query` runs in the child, and gets the pipe. */
void probe_start(struct probe *probe, const char *subject, void (*query)(int pipe));

/* Takes one report into the findings. The pipe must be readable. */
void probe_receive(struct probe *probe);

/* Ends the child, without waiting for it. */
void probe_stop(struct probe *probe);

/* In the child, from any thread. A later report for a slot replaces the earlier one. */
void probe_report_gpu(int pipe, size_t slot, const struct gpu *gpu);
void probe_report_listed(int pipe);
PRINTF_LIKE(2) void probe_report_failure(int pipe, const char *format, ...);

/* The two queries. */
void query_driver(int pipe);
void query_nvml(int pipe);
