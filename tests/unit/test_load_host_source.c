/* Which sources of a copy the host may read. The simulator gives pinned memory one address, so the
 * driver's answers are made up here. */
#include "tests/unit/unit.h"

#include "shim/load/host_source.h"

static char bytes[2];
static unsigned memory_type, is_managed;
static void *host_pointer;

static CUresult is_capturing(CUstream stream, CUstreamCaptureStatus *status) {
    (void)stream;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

static CUresult attributes(unsigned count, CUpointer_attribute *names, void **values,
                           CUdeviceptr address) {
    (void)address;
    for (unsigned i = 0; i < count; i++)
        if (names[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER)
            *(void **)values[i] = host_pointer;
        else
            *(unsigned *)values[i] =
                names[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED ? is_managed : memory_type;
    return CUDA_SUCCESS;
}

static bool is_upload(unsigned type, unsigned managed, void *on_host) {
    memory_type = type;
    is_managed = managed;
    host_pointer = on_host;
    return host_source_is_upload(
        (struct host_copy){.from = bytes, .size = 1, .stream = CU_STREAM_LEGACY});
}

static void only_the_hosts_own_addresses_are_read(void **state) {
    (void)state;
    driver.cuStreamIsCapturing = is_capturing;
    driver.cuPointerGetAttributes = attributes;
    assert_true(is_upload(0, 0, NULL));
    assert_true(is_upload(CU_MEMORYTYPE_HOST, 0, bytes));
    assert_false(is_upload(CU_MEMORYTYPE_HOST, 0, bytes + 1));
    assert_false(is_upload(CU_MEMORYTYPE_HOST, 1, bytes));
    assert_false(is_upload(CU_MEMORYTYPE_DEVICE, 0, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_hosts_own_addresses_are_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
