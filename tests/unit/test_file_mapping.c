#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/base/proc.h"
#include "tests/unit/unit.h"

#define SIZE (16 * MIB)
#define OFFSET (128 * KIB)

static bool (*const finders[])(const void *, struct mapping *) = {mapping_find,
                                                                  mapping_find_slowly};

static char *map_new_file(int protection, int flags, struct stat *status) {
    int file = memfd_create("a name with spaces", 0);
    assert_int_equal(ftruncate(file, OFFSET + SIZE), 0);
    assert_int_equal(fstat(file, status), 0);
    char *bytes = mmap(NULL, SIZE, protection, flags, file, OFFSET);
    assert_ptr_not_equal(bytes, MAP_FAILED);
    close(file);
    return bytes;
}

static void check_description(int protection, int flags) {
    struct stat status;
    char *bytes = map_new_file(protection, flags, &status);
    for (size_t i = 0; i < 2 * LENGTH(finders); i++) {
        struct mapping mapping;
        assert_true(finders[i / 2](bytes + i % 2 * (SIZE - 1), &mapping));
        assert_int_equal(mapping.start, (uintptr_t)bytes);
        assert_int_equal(mapping.end, (uintptr_t)bytes + SIZE);
        assert_int_equal(mapping.offset, OFFSET);
        assert_int_equal(mapping.device, status.st_dev);
        assert_int_equal(mapping.inode, status.st_ino);
        assert_int_equal(mapping.readable, !!(protection & PROT_READ));
        assert_int_equal(mapping.writable, !!(protection & PROT_WRITE));
        assert_int_equal(mapping.shared, flags == MAP_SHARED);
        assert_string_equal(mapping.path, "/memfd:a name with spaces (deleted)");
    }
    munmap(bytes, SIZE);
}

static void old_and_new_kernels_describe_a_mapping_alike(void **state) {
    (void)state;
    check_description(PROT_READ, MAP_SHARED);
    check_description(PROT_READ | PROT_WRITE, MAP_SHARED);
    check_description(PROT_READ | PROT_WRITE, MAP_PRIVATE);
    check_description(PROT_NONE, MAP_PRIVATE);
}

static void other_memory_has_no_file(void **state) {
    (void)state;
    struct mapping mapping;
    char *hole = map_new_file(PROT_READ, MAP_SHARED, &(struct stat){0});
    munmap(hole, SIZE / 2);
    for (size_t i = 0; i < LENGTH(finders); i++) {
        assert_false(finders[i](&mapping, &mapping));
        assert_false(finders[i](hole, &mapping));
        assert_false(finders[i](NULL, &mapping));
    }
}

static void a_written_byte_spoils_only_the_ranges_that_have_its_page(void **state) {
    (void)state;
    volatile char *bytes = map_new_file(PROT_READ | PROT_WRITE, MAP_PRIVATE, &(struct stat){0});
    const char *start = (const char *)bytes;
    const size_t spot = 12 * MIB, after = spot + (size_t)getpagesize();
    assert_int_equal(bytes[spot], 0);
    assert_true(mapping_is_pristine(start, SIZE));
    bytes[spot] = 1;
    assert_false(mapping_is_pristine(start, SIZE));
    assert_false(mapping_is_pristine(start + 1, spot));
    assert_false(mapping_is_pristine(start + after - 1, 1));
    assert_true(mapping_is_pristine(start, spot));
    assert_true(mapping_is_pristine(start + after, SIZE - after));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(old_and_new_kernels_describe_a_mapping_alike),
        cmocka_unit_test(other_memory_has_no_file),
        cmocka_unit_test(a_written_byte_spoils_only_the_ranges_that_have_its_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
