#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/base/proc.h"
#include "tests/unit/unit.h"

static char root[] = "/tmp/weightpool-cgroup-XXXXXX";
static const char *const folders[] = {"pod", "pod/server", "memory"};
static const char *const files[][2] = {
    {"pod/memory.max", "1000\n"},
    {"pod/memory.current", "700\n"},
    {"pod/memory.stat", "anon 500\nactive_file 50\ninactive_file 150\n"},
    {"pod/server/memory.max", "max\n"},
    {"memory/memory.limit_in_bytes", "300\n"},
    {"memory/memory.usage_in_bytes", "100\n"},
};

static int make_tree(void **state) {
    (void)state;
    int failures = !mkdtemp(root) || chdir(root);
    for (size_t i = 0; i < LENGTH(folders) && !failures; i++)
        failures += mkdir(folders[i], 0700) != 0;
    for (size_t i = 0; i < LENGTH(files) && !failures; i++) {
        FILE *file = fopen(files[i][0], "w");
        failures += !file || (fputs(files[i][1], file) < 0) + (fclose(file) != 0);
    }
    return failures;
}

static int remove_tree(void **state) {
    (void)state;
    for (size_t i = 0; i < LENGTH(files); i++)
        remove(files[i][0]);
    for (size_t i = LENGTH(folders); i-- > 0;)
        remove(folders[i]);
    return remove(root);
}

static void a_parents_limit_holds_and_its_idle_cache_is_available(void **state) {
    (void)state;
    assert_int_equal(available_in_cgroups(root, (char[]){"0::/pod/server\n"}), 450);
}

static void a_container_of_the_first_version_sees_its_group_at_the_mount(void **state) {
    (void)state;
    assert_int_equal(available_in_cgroups(root, (char[]){"5:cpu:/a\n4:memory:/docker/1f\n0::/\n"}),
                     200);
}

static void without_a_limit_only_the_host_counts(void **state) {
    (void)state;
    assert_int_equal(available_in_cgroups(root, (char[]){"0::/other\n"}), UINT64_MAX);
    assert_true(available_host_bytes() > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_parents_limit_holds_and_its_idle_cache_is_available),
        cmocka_unit_test(a_container_of_the_first_version_sees_its_group_at_the_mount),
        cmocka_unit_test(without_a_limit_only_the_host_counts),
    };
    return cmocka_run_group_tests(tests, make_tree, remove_tree);
}
