// Reserving, creating, mapping and unmapping within one process.
#include "tests/conformance/facts/fact.h"

FACT(device_offers_vmm_and_descriptor_export) {
    assert_true(gpu_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED));
    assert_true(gpu_attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED));
}

INCIDENTAL_FACT(sizes_and_addresses_are_multiples_of_the_granularity) {
    gpu_open();
    size_t page = vmm_page();
    assert_true(page > 0 && (page & (page - 1)) == 0);
    vmm_handle handle;
    assert_refused(vmm_try_create(&handle, page + page / 2));
    assert_succeeds(vmm_try_create(&handle, page));
    CUdeviceptr address = vmm_reserve(2 * page);
    assert_refused(cuMemMap(address + page / 2, page, 0, handle, 0));
    assert_succeeds(cuMemMap(address + page, page, 0, handle, 0));
}

MEMORY_FACT(reservation_of_one_tib_takes_no_memory_and_works_at_both_ends) {
    kernels_open();
    size_t page = vmm_page(), size = 1024 * GIB, baseline = gpu_used_bytes();
    CUdeviceptr first;
    assert_succeeds(cuMemAddressReserve(&first, size, page, 0, 0));
    assert_int_equal(first % page, 0);
    assert_ballasts(baseline, 0);

    CUdeviceptr last = first + size - page;
    vmm_map_at(first, page, vmm_create(page), READ_WRITE);
    vmm_map_at(last, page, vmm_create(page), READ_WRITE);
    assert_succeeds(fill_run(first, page, 1));
    assert_succeeds(fill_run(last, page, 2));
    assert_true(copy_sees_pattern(first, page, 1));
    assert_true(copy_sees_pattern(last, page, 2));

    assert_succeeds(cuMemUnmap(first, page));
    assert_succeeds(cuMemUnmap(last, page));
    assert_succeeds(cuMemAddressFree(first, size));
}

FACT(creating_more_than_the_device_has_is_a_clean_out_of_memory) {
    kernels_open();
    size_t page = vmm_page(), total;
    assert_succeeds(cuDeviceTotalMem(&total, gpu_device()));
    if (gpu_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED))
        child_skip("this GPU would take the memory from the host");
    vmm_handle handle;
    assert_gives(vmm_try_create(&handle, 2 * (total / page) * page), CUDA_ERROR_OUT_OF_MEMORY);
    assert_succeeds(fill_run(vmm_map_new(1, page), page, 1));
}

INCIDENTAL_FACT(mapping_cannot_replace_another_in_place) {
    gpu_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, page);
    pattern_upload(address, page, 1);
    assert_refused(cuMemMap(address, page, 0, vmm_create(page), 0));
    assert_true(copy_sees_pattern(address, page, 1));
}

FACT(remapping_an_address_shows_the_new_handle) {
    kernels_open();
    size_t page = vmm_page();
    vmm_handle replacement = vmm_create(page);
    pattern_upload(vmm_map(page, replacement, READ_WRITE), page, 2);
    CUdeviceptr address = vmm_map_new(1, page);
    assert_succeeds(fill_run(address, page, 1));

    assert_succeeds(cuMemUnmap(address, page));
    vmm_map_at(address, page, replacement, READ_ONLY);
    assert_true(kernel_sees_pattern(address, page, 2));
}

INCIDENTAL_FACT(new_mapping_is_inaccessible_even_at_an_address_used_before) {
    skip_unless_faults_are_contained();
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, page);
    assert_succeeds(fill_run(address, page, 1));
    assert_succeeds(cuMemUnmap(address, page));
    assert_succeeds(cuMemMap(address, page, 0, vmm_create(page), 0));
    assert_refused(fill_run(address, page, 2));
}

INCIDENTAL_FACT(kernel_faults_on_a_reserved_address_with_no_mapping) {
    skip_unless_faults_are_contained();
    kernels_open();
    size_t page = vmm_page();
    assert_gives(fill_run(vmm_reserve(page), page, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
}

FACT(one_handle_can_be_mapped_twice) {
    kernels_open();
    size_t page = vmm_page();
    vmm_handle handle = vmm_create(page);
    CUdeviceptr first = vmm_map(page, handle, READ_WRITE);
    CUdeviceptr second = vmm_map(page, handle, READ_WRITE);
    assert_succeeds(fill_run(first, page, 1));
    assert_true(kernel_sees_pattern(second, page, 1));
    assert_succeeds(cuMemUnmap(first, page));
    assert_true(kernel_sees_pattern(second, page, 1));
}

INCIDENTAL_FACT(handle_cannot_be_mapped_from_an_offset) {
    gpu_open();
    size_t page = vmm_page();
    assert_refused(cuMemMap(vmm_reserve(page), page, page, vmm_create(2 * page), 0));
}

INCIDENTAL_FACT(part_of_a_mapping_cannot_be_unmapped) {
    gpu_open();
    size_t page = vmm_page();
    assert_refused(cuMemUnmap(vmm_map_new(1, 2 * page), page));
}

FACT(one_unmap_covers_adjacent_mappings) {
    gpu_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(3, page);
    assert_succeeds(cuMemUnmap(address, 3 * page));
    assert_succeeds(cuMemMap(address, 3 * page, 0, vmm_create(3 * page), 0));
}

FACT(one_set_access_covers_adjacent_mappings) {
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_reserve(3 * page);
    assert_succeeds(cuMemMap(address, page, 0, vmm_create(page), 0));
    assert_succeeds(cuMemMap(address + page, 2 * page, 0, vmm_create(2 * page), 0));
    assert_succeeds(vmm_set_access(address, 3 * page, READ_WRITE));
    assert_succeeds(fill_run(address, 3 * page, 1));
    assert_true(copy_sees_pattern(address, 3 * page, 1));
}

FACT(copies_and_fills_cross_from_one_handle_to_the_next) {
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr source = vmm_map_new(2, page) + page / 2;
    CUdeviceptr target = vmm_map_new(2, page) + page / 4;
    pattern_upload(source, page, 1);
    assert_succeeds(cuMemcpyDtoD(target, source, page));
    assert_true(copy_sees_pattern(target, page, 1));

    assert_succeeds(cuMemsetD32(target, 7, page / sizeof(uint32_t)));
    assert_true(copy_sees_pattern(target, sizeof(uint32_t), 7));
    assert_true(copy_sees_pattern(target + page - sizeof(uint32_t), sizeof(uint32_t), 7));
}

FACT(backing_a_page_does_not_disturb_a_kernel_on_its_neighbour) {
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_reserve(2 * page);
    vmm_map_at(address, page, vmm_create(page), READ_WRITE);
    CUstream stream = gpu_stream();
    struct watch *watch = watch_launch(address, 1, stream);
    assert_true(watch_await_start(watch, stream, 10));

    vmm_map_at(address + page, page, vmm_create(page), READ_WRITE);
    watch->release = 1;
    assert_succeeds(cuStreamSynchronize(stream));
    assert_false(watch->changed);
}

FACT(mapping_outlives_its_handle_and_gives_it_back) {
    kernels_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, 2 * page);
    assert_succeeds(fill_run(address, 2 * page, 1));

    vmm_handle retained;
    assert_succeeds(cuMemRetainAllocationHandle(&retained, (void *)(address + page + 64)));
    assert_succeeds(cuMemUnmap(address, 2 * page));
    assert_true(kernel_sees_pattern(vmm_map(2 * page, retained, READ_ONLY), 2 * page, 1));
    assert_succeeds(cuMemRelease(retained));
}

TWO_GPU_FACT(another_gpu_reads_a_mapping_once_it_is_given_access) {
    gpu_open();
    int count, reachable = 0;
    CUdevice peer = 0;
    assert_succeeds(cuDeviceGetCount(&count));
    if (count > 1) {
        assert_succeeds(cuDeviceGet(&peer, 1));
        assert_succeeds(cuDeviceCanAccessPeer(&reachable, peer, gpu_device()));
    }
    if (!reachable)
        child_skip("it needs two GPUs with peer access");

    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, page);
    pattern_upload(address, page, 1);
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, peer}, READ_ONLY};
    assert_succeeds(cuMemSetAccess(address, page, &access, 1));
    pattern_upload(address, page, 2); // the first GPU has kept its own access

    CUcontext context;
    assert_succeeds(cuDevicePrimaryCtxRetain(&context, peer));
    assert_succeeds(cuCtxSetCurrent(context));
    kernels_load();
    assert_true(kernel_sees_pattern(address, page, 2));
}

TWO_GPU_FACT(peer_copies_reach_a_mapping_that_the_other_gpu_has_no_access_to) {
    CUcontext owner = gpu_open(), other;
    int count;
    CUdevice peer;
    assert_succeeds(cuDeviceGetCount(&count));
    if (count < 2)
        child_skip("it needs two GPUs");
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(1, page);
    pattern_upload(address, page, 1);
    assert_succeeds(cuCtxSynchronize());

    assert_succeeds(cuDeviceGet(&peer, 1));
    assert_succeeds(cuDevicePrimaryCtxRetain(&other, peer));
    assert_succeeds(cuCtxSetCurrent(other));
    kernels_load();
    CUdeviceptr copy = gpu_allocate(page);
    assert_succeeds(cuMemcpyPeer(copy, other, address, owner, page));
    assert_true(kernel_sees_pattern(copy, page, 1));

    uint64_t direct = 0, copied = 1;
    CUDA_MEMCPY3D_PEER to_host = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                  .srcDevice = address,
                                  .srcContext = owner,
                                  .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                  .dstDevice = (uintptr_t)&direct,
                                  .dstContext = other,
                                  .WidthInBytes = sizeof direct};
    to_host.srcPitch = to_host.dstPitch = sizeof direct;
    to_host.srcHeight = to_host.dstHeight = to_host.Height = to_host.Depth = 1;
    assert_succeeds(cuMemcpy3DPeer(&to_host));
    assert_succeeds(cuMemcpyDtoH(&copied, copy, sizeof copied));
    assert_int_equal(direct, copied);
}
