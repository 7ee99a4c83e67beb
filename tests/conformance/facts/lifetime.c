// What keeps memory alive, and how it travels between processes as a descriptor.
#include "tests/conformance/facts/fact.h"

#include <fcntl.h>
#include <unistd.h>

MEMORY_FACT(handle_holds_memory_from_creation_to_release) {
    gpu_open();
    size_t baseline = gpu_used_bytes();
    vmm_handle handle = vmm_create(BALLAST);
    assert_ballasts(baseline, 1);
    assert_succeeds(cuMemRelease(handle));
    assert_ballasts(baseline, 0);
}

MEMORY_FACT(mapping_holds_memory_until_it_is_unmapped) {
    gpu_open();
    size_t baseline = gpu_used_bytes();
    CUdeviceptr address = vmm_map_new(1, BALLAST);
    assert_ballasts(baseline, 1);
    assert_succeeds(cuMemUnmap(address, BALLAST));
    assert_ballasts(baseline, 0);
}

MEMORY_FACT(descriptor_holds_memory_until_its_last_copy_is_closed) {
    gpu_open();
    size_t baseline = gpu_used_bytes();
    vmm_handle handle = vmm_create(BALLAST);
    int descriptor = vmm_export(handle), copy = dup(descriptor);
    assert_succeeds(cuMemRelease(handle));
    close(descriptor);
    assert_ballasts(baseline, 1);
    close(copy);
    assert_ballasts(baseline, 0);
}

static void hold_ballast(int channel, const void *unused) {
    (void)unused;
    gpu_open();
    channel_notify(channel);
    channel_await(channel);
    vmm_handle handle = vmm_create(BALLAST);
    vmm_map(BALLAST, handle, READ_WRITE);
    channel_send_descriptor(channel, vmm_export(handle));
    pause();
}

MEMORY_FACT(imported_memory_is_counted_once) {
    struct child holder = child_start(hold_ballast, NULL, PEER_SECONDS);
    gpu_open();
    channel_await(holder.channel);
    size_t baseline = gpu_used_bytes();
    channel_notify(holder.channel);
    int descriptor = channel_receive_descriptor(holder.channel);
    assert_ballasts(baseline, 1);
    vmm_map(BALLAST, vmm_import(descriptor), READ_ONLY);
    assert_ballasts(baseline, 1);
    child_kill(holder);
}

static void hold_ballast_when_told(int channel, const void *unused) {
    channel_await(channel);
    hold_ballast(channel, unused);
}

MEMORY_FACT(memory_of_a_killed_process_comes_back) {
    struct child holder = child_start(hold_ballast_when_told, NULL, PEER_SECONDS);
    gpu_open();
    size_t baseline = gpu_used_bytes();
    channel_notify(holder.channel);
    channel_await(holder.channel);
    channel_notify(holder.channel);
    close(channel_receive_descriptor(holder.channel));
    assert_true(gpu_used_bytes() > baseline + BALLAST / 2);
    child_kill(holder);
    assert_ballasts(baseline, 0);
}

// This process is in the keeper's position until the owner is dead.
FACT(descriptor_held_without_a_context_outlives_its_killed_exporter) {
    int descriptor;
    struct child owner = owner_start(&descriptor);
    gpu_device();
    child_kill(owner);
    kernels_open();
    assert_true(kernel_sees_pattern(shared_map(descriptor, READ_ONLY), SHARED_SIZE, SHARED_SEED));
}

static void import_and_compare(int channel, const void *unused) {
    (void)unused;
    kernels_open();
    CUdeviceptr address = shared_map(channel_receive_descriptor(channel), READ_ONLY);
    assert_true(kernel_sees_pattern(address, SHARED_SIZE, SHARED_SEED));
}

static void assert_importer_sees_pattern(struct child importer, int descriptor) {
    channel_send_descriptor(importer.channel, descriptor);
    assert_int_equal(child_wait(importer), CHILD_PASSED);
}

FACT(process_without_cuda_can_hand_one_descriptor_to_many) {
    int descriptor;
    struct child owner = owner_start(&descriptor);
    for (int i = 0; i < 2; i++)
        assert_importer_sees_pattern(child_start(import_and_compare, NULL, PEER_SECONDS),
                                     descriptor);
    child_kill(owner);
}

FACT(imported_mapping_outlives_its_descriptor_handle_and_exporter) {
    int descriptor;
    struct child owner = owner_start(&descriptor);
    kernels_open();
    CUdeviceptr address = shared_map(descriptor, READ_ONLY);
    assert_int_equal(close(descriptor), 0);
    child_kill(owner);
    assert_true(kernel_sees_pattern(address, SHARED_SIZE, SHARED_SEED));
}

FACT(handle_retained_from_its_mapping_can_be_exported) {
    struct child importer = child_start(import_and_compare, NULL, PEER_SECONDS);
    gpu_open();
    CUdeviceptr address = vmm_map_new(1, SHARED_SIZE);
    pattern_upload(address, SHARED_SIZE, SHARED_SEED);
    assert_succeeds(vmm_set_access(address, SHARED_SIZE, READ_ONLY));

    vmm_handle handle;
    int descriptor;
    assert_succeeds(cuMemRetainAllocationHandle(&handle, (void *)address));
    assert_succeeds(vmm_try_export(&descriptor, handle));
    assert_succeeds(cuMemRelease(handle));
    assert_importer_sees_pattern(importer, descriptor);
}

FACT(process_can_import_its_own_export) {
    kernels_open();
    vmm_handle handle = vmm_create(SHARED_SIZE);
    pattern_upload(vmm_map(SHARED_SIZE, handle, READ_WRITE), SHARED_SIZE, 1);
    assert_true(kernel_sees_pattern(shared_map(vmm_export(handle), READ_ONLY), SHARED_SIZE, 1));
}

FACT(creating_and_exporting_need_no_context) {
    vmm_handle handle;
    int descriptor;
    assert_succeeds(vmm_try_create(&handle, vmm_page()));
    assert_succeeds(vmm_try_export(&descriptor, handle));
    assert_succeeds(cuMemRelease(handle));

    unsigned flags;
    int active;
    assert_succeeds(cuDevicePrimaryCtxGetState(gpu_device(), &flags, &active));
    assert_false(active);
}

INCIDENTAL_FACT(export_must_be_asked_for_at_creation) {
    gpu_open();
    CUmemAllocationProp properties = vmm_properties();
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    vmm_handle handle;
    int descriptor;
    assert_succeeds(cuMemCreate(&handle, vmm_page(), &properties, 0));
    assert_refused(vmm_try_export(&descriptor, handle));
}

FACT(importing_some_other_descriptor_is_a_clean_error) {
    kernels_open();
    int descriptor = open("/dev/null", O_RDWR | O_CLOEXEC);
    assert_true(descriptor >= 0);
    vmm_handle handle;
    assert_refused(vmm_try_import(&handle, descriptor));
    assert_succeeds(fill_run(vmm_map_new(1, vmm_page()), vmm_page(), 1));
}

static void send_uuid(int channel, const void *unused) {
    (void)unused;
    CUuuid uuid;
    assert_succeeds(cuDeviceGetUuid(&uuid, gpu_device()));
    channel_send(channel, &uuid, sizeof uuid);
}

FACT(gpu_has_the_same_uuid_in_every_process) {
    struct child other = child_start(send_uuid, NULL, PEER_SECONDS);
    CUuuid ours, theirs, zero = {0};
    assert_succeeds(cuDeviceGetUuid(&ours, gpu_device()));
    channel_receive(other.channel, &theirs, sizeof theirs);
    assert_memory_equal(&ours, &theirs, sizeof ours);
    assert_memory_not_equal(&ours, &zero, sizeof ours);
    assert_int_equal(child_wait(other), CHILD_PASSED);
}

MEMORY_FACT(destroying_a_context_frees_ordinary_memory_but_not_handles) {
    CUcontext primary = gpu_open(), context;
    size_t baseline = gpu_used_bytes();
    assert_succeeds(cuCtxCreate(&context, NULL, 0, gpu_device()));
    gpu_allocate(2 * BALLAST);
    vmm_handle handle = vmm_create(BALLAST);
    assert_succeeds(cuCtxDestroy(context));

    assert_succeeds(cuCtxSetCurrent(primary));
    assert_ballasts(baseline, 1);
    assert_succeeds(cuMemRelease(handle));
    assert_ballasts(baseline, 0);
}
