// Read-only mappings: what they allow, what they stop, and how they are undone.
#include "tests/conformance/facts/fact.h"

static unsigned long long access_at(CUdeviceptr address) {
    unsigned long long access;
    assert_succeeds(vmm_get_access(address, &access));
    return access;
}

FACT(kernels_and_copies_read_a_read_only_mapping) {
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, page), other = gpu_allocate(page);
    pattern_upload(address, page, 1);
    assert_succeeds(vmm_set_access(address, page, READ_ONLY));
    assert_true(kernel_sees_pattern(address, page, 1));
    assert_true(copy_sees_pattern(address, page, 1));
    assert_succeeds(cuMemcpyDtoD(other, address, page));
    assert_true(copy_sees_pattern(other, page, 1));
}

FACT(mapping_goes_read_only_and_back_in_place) {
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, page);
    assert_succeeds(fill_run(address, page, 1));
    assert_succeeds(vmm_set_access(address, page, READ_ONLY));
    assert_int_equal(access_at(address), READ_ONLY);

    assert_succeeds(vmm_set_access(address, page, READ_WRITE));
    assert_int_equal(access_at(address), READ_WRITE);
    assert_true(kernel_sees_pattern(address, page, 1));
    assert_succeeds(fill_run(address, page, 2));
    assert_true(copy_sees_pattern(address, page, 2));
}

FACT(kernel_write_after_a_downgrade_is_a_sticky_illegal_address) {
    skip_unless_faults_are_contained();
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, page), other = gpu_allocate(page);
    assert_succeeds(fill_run(address, page, 1));
    assert_succeeds(vmm_set_access(address, page, READ_ONLY));
    assert_gives(fill_run(address, page, 2), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_gives(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_gives(fill_run(other, page, 2), CUDA_ERROR_ILLEGAL_ADDRESS);
}

FACT(faulting_importer_changes_no_bytes_and_stops_no_other_process) {
    int descriptor;
    struct child owner = owner_start(&descriptor);
    skip_unless_faults_are_contained();
    kernels_open();
    assert_refused(fill_run(shared_map(descriptor, READ_ONLY), SHARED_SIZE, SHARED_SEED + 1));
    assert_true(owner_sees_pattern(owner));
    child_kill(owner);
}

FACT(importer_can_make_its_mapping_writable) {
    int descriptor;
    struct child owner = owner_start(&descriptor);
    kernels_open();
    CUdeviceptr address = shared_map(descriptor, READ_ONLY);
    child_kill(owner);
    assert_succeeds(vmm_set_access(address, SHARED_SIZE, READ_WRITE));
    assert_true(kernel_sees_pattern(address, SHARED_SIZE, SHARED_SEED));
    assert_succeeds(fill_run(address, SHARED_SIZE, 2));
    assert_true(copy_sees_pattern(address, SHARED_SIZE, 2));
}

FACT(access_belongs_to_the_mapping_and_not_to_the_handle) {
    kernels_open();
    size_t page = vmm_page();
    vmm_handle handle = vmm_create(page);
    CUdeviceptr writable = vmm_map(page, handle, READ_WRITE);
    CUdeviceptr read_only = vmm_map(page, handle, READ_ONLY);
    assert_succeeds(fill_run(writable, page, 1));
    assert_true(kernel_sees_pattern(read_only, page, 1));
    assert_int_equal(access_at(read_only), READ_ONLY);
}

FACT(downgrade_leaves_adjacent_mappings_writable) {
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(3, page);
    assert_succeeds(vmm_set_access(address + page, page, READ_ONLY));
    assert_succeeds(fill_run(address, page, 1));
    assert_succeeds(fill_run(address + 2 * page, page, 2));
}

INCIDENTAL_FACT(ordinary_memory_cannot_be_made_read_only) {
    gpu_open();
    assert_refused(vmm_set_access(gpu_allocate(SHARED_SIZE), SHARED_SIZE, READ_ONLY));
}
