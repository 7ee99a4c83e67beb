// What an exported descriptor is, and what it takes to hold one.
#include "tests/conformance/experiments/experiment.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    ORPHAN_SECONDS = 5
};

static void import_and_compare(int channel, const void *descriptor) {
    (void)channel;
    kernels_open();
    vmm_handle handle;
    if (!say_result("  import", vmm_try_import(&handle, *(const int *)descriptor)))
        return;
    CUdeviceptr address = vmm_map(SHARED_SIZE, handle, READ_ONLY);
    say("  bytes intact: %s", yes_or_no(copy_sees_pattern(address, SHARED_SIZE, SHARED_SEED)));
}

static void orphan_and_import(void) {
    int descriptor;
    child_kill(owner_start(&descriptor));
    sleep(ORPHAN_SECONDS); // time for the driver to shut an unused GPU down
    trial_run(import_and_compare, &descriptor);
    close(descriptor);
}

void experiment_orphaned_descriptor(void) {
    say("the holder never calls CUDA; %d s after the exporter is killed:", ORPHAN_SECONDS);
    orphan_and_import();
    say("the same while a process that called cuInit stays, as the keeper does:");
    struct child bystander = bystander_start();
    orphan_and_import();
    child_kill(bystander);
    say("(persistence mode, or any other user of this GPU, makes the first case as easy)");
}

static void hold_without_a_context(int channel, const void *descriptor) {
    channel_await(channel);
    gpu_device();
    channel_notify(channel);

    channel_await(channel);
    vmm_handle handle;
    int exported;
    if (say_result("import", vmm_try_import(&handle, *(const int *)descriptor)))
        say_result("export of the imported handle", vmm_try_export(&exported, handle));
    channel_notify(channel);
    pause();
}

void experiment_holder_cost(void) {
    int descriptor;
    struct child owner = owner_start(&descriptor);
    struct child holder = child_start(hold_without_a_context, &descriptor, PEER_SECONDS);
    gpu_open();
    static const char *const steps[] = {"cuInit", "import and export"};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        double before = (double)gpu_used_bytes();
        channel_notify(holder.channel);
        channel_await(holder.channel);
        say("device memory taken by its %s: %.1f MiB", steps[i],
            ((double)gpu_used_bytes() - before) / MIB);
    }
    child_kill(holder);
    child_kill(owner);
}

static void import_path(const char *label, const char *path) {
    vmm_handle handle;
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        say("%s: cannot be opened: %s", label, strerror(errno));
    else
        say_result(label, vmm_try_import(&handle, descriptor));
}

void experiment_descriptor_nature(void) {
    gpu_open();
    int descriptor = vmm_export(vmm_create(vmm_page()));
    say("close-on-exec: %s", yes_or_no(fcntl(descriptor, F_GETFD) & FD_CLOEXEC));

    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    import_path("import of a copy reopened through /proc", path);
    import_path("import of /dev/null", "/dev/null");
    vmm_handle handle;
    say_result("import of descriptor -1", vmm_try_import(&handle, -1));
}
