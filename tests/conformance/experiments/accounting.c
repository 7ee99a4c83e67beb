// What NVML reports while two processes share 1 GiB. NVML is optional, so its header is not used.
#include "tests/conformance/experiments/experiment.h"

#include <unistd.h>

#define NVML "libnvidia-ml.so.1"

enum {
    MOST_PROCESSES = 256
};

struct nvml_process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
};

static void *nvml_device(void) {
    int (*initialise)(void) = optional_symbol(NVML, "nvmlInit_v2");
    int (*find)(const char *, void **) = optional_symbol(NVML, "nvmlDeviceGetHandleByPciBusId_v2");
    char bus[32];
    void *device = NULL;
    REQUIRE_CUDA(cuDeviceGetPCIBusId(bus, sizeof bus, gpu_device()));
    int error = initialise();
    if (error == 0)
        error = find(bus, &device);
    if (error != 0)
        child_skip("NVML does not find the GPU at %s (error %d)", bus, error);
    return device;
}

static void say_charges(const char *moment, void *device, pid_t exporter) {
    int (*list)(void *, unsigned *, struct nvml_process *) =
        optional_symbol(NVML, "nvmlDeviceGetComputeRunningProcesses_v3");
    struct nvml_process processes[MOST_PROCESSES];
    unsigned count = MOST_PROCESSES;
    say("%s: the device uses %zu MiB", moment, gpu_used_bytes() / MIB);
    int error = list(device, &count, processes);
    if (error != 0) {
        say("  NVML lists no processes (error %d)", error);
        return;
    }
    for (unsigned i = 0; i < count; i++) {
        // In a container NVML may give the host's process ids.
        pid_t pid = (pid_t)processes[i].pid;
        const char *who = pid == exporter   ? "the exporter"
                          : pid == getpid() ? "the importer"
                                            : "an unrecognised process";
        say("  %s: %llu MiB", who, processes[i].used_bytes / MIB);
    }
}

static void export_when_told(int channel, const void *unused) {
    (void)unused;
    gpu_open();
    channel_notify(channel);
    channel_await(channel);
    vmm_handle handle = vmm_create(GIB);
    vmm_map(GIB, handle, READ_ONLY);
    channel_send_descriptor(channel, vmm_export(handle));
    pause();
}

void experiment_accounting(void) {
    struct child exporter = child_start(export_when_told, NULL, PEER_SECONDS);
    gpu_open();
    channel_await(exporter.channel);
    void *device = nvml_device();
    say_charges("with two empty contexts", device, exporter.pid);

    channel_notify(exporter.channel);
    vmm_map(GIB, vmm_import(channel_receive_descriptor(exporter.channel)), READ_ONLY);
    say_charges("sharing 1024 MiB", device, exporter.pid);
    child_kill(exporter);
    say_charges("after the exporter is killed", device, exporter.pid);
}
