// The kernel and the read-back give the host's digests. It runs on whatever driver it finds: on the
// simulator, that executes the kernel's PTX.
#include "tests/unit/unit.h"

#include "shim/digest/digest.h"
#include "tests/support/gpu.h"
#include "tests/support/pattern.h"
#include "tests/support/require.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_PAGES = 600
};
#define MOST_BYTES (64 * MIB)

static struct digest_kernel kernel;
static CUstream stream;
static CUdeviceptr memory;
static unsigned char *bytes;

// Uploads the first pages, and digests them from the last to the first. Returns how many are
// constant.
static size_t check_pages(size_t count, size_t page_size, uint64_t seed) {
    CUdeviceptr addresses[MOST_PAGES];
    struct page_facts on_gpu[MOST_PAGES], read_back[MOST_PAGES];
    REQUIRE_CUDA(cuMemcpyHtoD(memory, bytes, count * page_size));
    REQUIRE_CUDA(cuCtxSynchronize());
    for (size_t i = 0; i < count; i++)
        addresses[i] = memory + (count - 1 - i) * page_size;
    const struct gpu_pages pages = {addresses, count, page_size, seed, stream};
    assert_int_equal(digest_kernel_run(&kernel, pages, on_gpu), CUDA_SUCCESS);
    assert_int_equal(digest_by_reading_back(pages, read_back), CUDA_SUCCESS);
    size_t constant = 0;
    for (size_t i = 0; i < count; i++) {
        const struct page_facts known =
            page_examine(bytes + (addresses[i] - memory), page_size, seed);
        assert_true(digest_equal(on_gpu[i].digest, known.digest));
        assert_true(digest_equal(read_back[i].digest, known.digest));
        assert_int_equal(on_gpu[i].constant, known.constant);
        assert_int_equal(read_back[i].constant, known.constant);
        constant += known.constant;
    }
    return constant;
}

static void each_page_size_and_seed_gives_the_hosts_digest(void **state) {
    (void)state;
    const uint64_t seeds[] = {0, 1, UINT64_MAX, 0x0123456789abcdef};
    for (size_t size = 64 * KIB, turn = 0; size <= MOST_BYTES; size *= 2, turn++) {
        const size_t count = MIN(3, MOST_BYTES / size);
        pattern_fill((void *)bytes, turn + 1, 0, count * size);
        assert_int_equal(check_pages(count, size, seeds[turn % LENGTH(seeds)]), 0);
    }
}

static void a_batch_may_have_several_slices(void **state) {
    (void)state;
    pattern_fill((void *)bytes, 7, 0, MOST_PAGES * (64 * KIB));
    assert_int_equal(check_pages(MOST_PAGES, 64 * KIB, 7), 0);
}

static void one_changed_bit_in_any_threads_words_ends_a_constant_page(void **state) {
    (void)state;
    const size_t size = 64 * KIB;
    for (size_t i = 0; i < MOST_PAGES * size; i++)
        bytes[i] = (unsigned char)(i % 8 + 1);
    // The first page stays constant. The others differ at places from the first byte to the last.
    for (size_t page = 1; page < MOST_PAGES - 1; page++)
        bytes[page * size + (page - 1) * 1033 % size] ^= 1U << page % 8;
    bytes[MOST_PAGES * size - 1] ^= 0x80;
    assert_int_equal(check_pages(MOST_PAGES, size, 3), 1);
}

int main(void) {
    struct failure failure;
    gpu_open();
    REQUIRE(!driver_bind(dlopen(DRIVER_LIBRARY, RTLD_NOW), dlsym));
    stream = gpu_stream();
    memory = gpu_allocate(MOST_BYTES);
    bytes = malloc(MOST_BYTES);
    REQUIRE(bytes);
    if (!digest_kernel_load(&kernel, stream, &failure))
        fatal("%s", failure.text);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_page_size_and_seed_gives_the_hosts_digest),
        cmocka_unit_test(a_batch_may_have_several_slices),
        cmocka_unit_test(one_changed_bit_in_any_threads_words_ends_a_constant_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
