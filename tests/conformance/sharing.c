#include "tests/conformance/sharing.h"

#include "tests/conformance/kernels.h"
#include "tests/support/gpu.h"
#include "tests/support/require.h"

#include <unistd.h>

static void own(int channel, const void *unused) {
    (void)unused;
    kernels_open();
    vmm_handle handle = vmm_create(SHARED_SIZE);
    CUdeviceptr address = vmm_map(SHARED_SIZE, handle, READ_WRITE);
    pattern_upload(address, SHARED_SIZE, SHARED_SEED);
    channel_send_descriptor(channel, vmm_export(handle));

    char question;
    while (read(channel, &question, 1) == 1) {
        bool intact = kernel_sees_pattern(address, SHARED_SIZE, SHARED_SEED);
        channel_send(channel, &intact, sizeof intact);
    }
}

struct child owner_start(int *descriptor) {
    struct child owner = child_start(own, NULL, PEER_SECONDS);
    *descriptor = channel_receive_descriptor(owner.channel);
    return owner;
}

bool owner_sees_pattern(struct child owner) {
    bool intact;
    channel_notify(owner.channel);
    channel_receive(owner.channel, &intact, sizeof intact);
    return intact;
}

static void stand_by(int channel, const void *unused) {
    (void)unused;
    gpu_device();
    channel_notify(channel);
    pause();
}

struct child bystander_start(void) {
    struct child bystander = child_start(stand_by, NULL, 0);
    channel_await(bystander.channel);
    return bystander;
}

CUdeviceptr shared_map(int descriptor, CUmemAccess_flags access) {
    vmm_handle handle = vmm_import(descriptor);
    CUdeviceptr address = vmm_map(SHARED_SIZE, handle, access);
    REQUIRE_CUDA(cuMemRelease(handle));
    return address;
}

void skip_unless_faults_are_contained(void) {
    if (gpu_shares_faults())
        child_skip("it may fault, and under MPS that would stop other processes");
}
