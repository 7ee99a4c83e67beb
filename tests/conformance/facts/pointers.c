// What the driver says about a pointer, and so where VMM memory does not pass for ordinary memory.
#include "tests/conformance/facts/fact.h"

#include <stdlib.h>

// The attributes have different sizes, and all our machines are little-endian.
static uint64_t attribute_of(CUdeviceptr address, CUpointer_attribute attribute) {
    uint64_t value = 0;
    assert_succeeds(cuPointerGetAttributes(1, &attribute, (void *[]){&value}, address));
    return value;
}

static void assert_address_range(CUdeviceptr address, CUdeviceptr base, size_t size) {
    CUdeviceptr reported_base;
    size_t reported_size;
    assert_succeeds(cuMemGetAddressRange(&reported_base, &reported_size, address));
    assert_int_equal(reported_base, base);
    assert_int_equal(reported_size, size);
}

FACT(ordinary_pointer_reports_its_allocation_and_context) {
    CUcontext context = gpu_open();
    CUdeviceptr base = gpu_allocate(SHARED_SIZE), inside = base + SHARED_SIZE / 2;
    assert_address_range(inside, base, SHARED_SIZE);
    assert_int_equal(attribute_of(inside, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), base);
    assert_int_equal(attribute_of(inside, CU_POINTER_ATTRIBUTE_RANGE_SIZE), SHARED_SIZE);
    assert_int_equal(attribute_of(inside, CU_POINTER_ATTRIBUTE_CONTEXT), (uintptr_t)context);
}

FACT(ordinary_allocation_has_one_buffer_id_of_its_own) {
    gpu_open();
    CUdeviceptr first = gpu_allocate(SHARED_SIZE), second = gpu_allocate(SHARED_SIZE);
    uint64_t id = attribute_of(first, CU_POINTER_ATTRIBUTE_BUFFER_ID);
    assert_int_equal(attribute_of(first + SHARED_SIZE - 1, CU_POINTER_ATTRIBUTE_BUFFER_ID), id);
    assert_int_not_equal(attribute_of(second, CU_POINTER_ATTRIBUTE_BUFFER_ID), id);
}

INCIDENTAL_FACT(vmm_pointer_is_device_memory_of_no_context) {
    gpu_open();
    CUdeviceptr address = vmm_map_new(1, vmm_page());
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), 0);
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_IS_MANAGED), 0);
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_CONTEXT), 0);
}

INCIDENTAL_FACT(address_range_of_a_vmm_pointer_is_its_single_mapping) {
    gpu_open();
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(3, page);
    assert_address_range(address + page + 64, address + page, page);
}

INCIDENTAL_FACT(range_attributes_of_a_vmm_pointer_are_its_whole_reservation) {
    gpu_open();
    size_t page = vmm_page();
    CUdeviceptr base = vmm_reserve(4 * page), address = base + page;
    vmm_map_at(address, page, vmm_create(page), READ_WRITE);
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), base);
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_RANGE_SIZE), 4 * page);
}

INCIDENTAL_FACT(legacy_ipc_refuses_vmm_memory_and_says_so_beforehand) {
    gpu_open();
    CUdeviceptr address = vmm_map_new(1, vmm_page());
    CUipcMemHandle handle;
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), 0);
    assert_refused(cuIpcGetMemHandle(&handle, address));
}

INCIDENTAL_FACT(retaining_a_handle_tells_vmm_from_ordinary_memory) {
    gpu_open();
    vmm_handle handle;
    assert_succeeds(cuMemRetainAllocationHandle(&handle, (void *)vmm_map_new(1, SHARED_SIZE)));
    assert_refused(cuMemRetainAllocationHandle(&handle, (void *)gpu_allocate(SHARED_SIZE)));
}

// Where the GPU can reach pageable memory, the driver may or may not call that host memory.
static void assert_host_can_read(const void *memory) {
    CUdeviceptr address = (uintptr_t)memory;
    uint64_t type = attribute_of(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    assert_false(attribute_of(address, CU_POINTER_ATTRIBUTE_IS_MANAGED));
    if (type != 0) {
        assert_int_equal(type, CU_MEMORYTYPE_HOST);
        assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_HOST_POINTER), address);
    }
}

FACT(pointer_query_tells_the_source_of_an_upload_from_device_memory) {
    gpu_open();
    char *pageable = calloc(1, MIB);
    REQUIRE(pageable);
    assert_host_can_read(pageable + 64);
    assert_host_can_read((char *)gpu_allocate_pinned(MIB) + 64);
    assert_int_equal(attribute_of(vmm_map_new(1, vmm_page()), CU_POINTER_ATTRIBUTE_MEMORY_TYPE),
                     CU_MEMORYTYPE_DEVICE);
    free(pageable);
}

INCIDENTAL_FACT(memory_type_tells_pinned_from_pageable_without_an_error) {
    gpu_open();
    CUdeviceptr pinned = (uintptr_t)gpu_allocate_pinned(MIB) + 64;
    assert_int_equal(attribute_of(pinned, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_HOST);

    void *memory = aligned_alloc(MIB, MIB);
    REQUIRE(memory);
    CUdeviceptr address = (uintptr_t)memory + 64;
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
    assert_succeeds(cuMemHostRegister(memory, MIB, 0));
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_HOST);
    assert_succeeds(cuMemHostUnregister(memory));
    assert_int_equal(attribute_of(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
    free(memory);
}
