/* Which GPUs are visible, from what the driver and NVML have said. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "shim/base/log.h"
#include "shim/cli/gpus/visible.h"

/* Last, since it makes `fail` a macro. */
#include <cmocka.h>

static struct findings cuda, nvml;
static struct gpu visible[MAX_GPUS];

static struct gpu *add(struct findings *findings, const char *uuid, const char *name, int index) {
    struct gpu *gpu = &findings->gpus[findings->count++];
    *gpu = gpu_unknown();
    snprintf(gpu->uuid, sizeof gpu->uuid, "%s", uuid);
    snprintf(gpu->name, sizeof gpu->name, "%s", name);
    gpu->index = index;
    return gpu;
}

static void add_instance(const char *uuid, const char *name, int gpu_instance) {
    struct gpu *gpu = add(&nvml, uuid, name, 2);
    gpu->gpu_instance = gpu_instance;
    gpu->compute_instance = 0;
}

/* Cards a, b, c and d, of which c has the instances x and y. There is no driver. */
static int set_up(void **state) {
    (void)state;
    cuda = (struct findings){.listing = LISTING_FAILED};
    nvml = (struct findings){.listing = LISTING_DONE};
    add(&nvml, "GPU-aa11-01", "a", 0);
    add(&nvml, "GPU-aa22-02", "b", 1);
    add(&nvml, "GPU-cc33-03", "c", 2);
    add_instance("MIG-ee44-04", "x", 1);
    add_instance("MIG-ff55-05", "y", 13);
    add(&nvml, "GPU-dd66-06", "d", 3);
    return 0;
}

static const char *names(const char *mask) {
    static char text[MAX_GPUS];
    text[0] = '\0';
    size_t count = visible_gpus(&cuda, &nvml, mask, visible);
    for (size_t i = 0; i < count; i++)
        text_append(text, sizeof text, "%s", visible[i].name);
    return text;
}

static void indices_count_cards_and_keep_their_order(void **state) {
    (void)state;
    assert_string_equal(names(NULL), "abxd");
    assert_string_equal(names("3,0"), "da");
    assert_string_equal(names("2"), "x");
    assert_string_equal(names(" 1, +3,"), "bd");
    assert_string_equal(names("1gpu,0"), "ba");
}

static void a_prefix_must_fit_one_device(void **state) {
    (void)state;
    assert_string_equal(names("GPU-dd66-06,GPU-aa1"), "da");
    assert_string_equal(names("GPU-d,GPU-aa,GPU-aa2"), "d");
    assert_string_equal(names("GPU-aa11-010"), "");
    assert_string_equal(names("GPU-ee44"), "");
}

static void an_instance_has_two_names(void **state) {
    (void)state;
    assert_string_equal(names("MIG-ff55-05"), "y");
    assert_string_equal(names("MIG-f"), "y");
    assert_string_equal(names("MIG-GPU-cc33-03/13/0"), "y");
    assert_string_equal(names("MIG-GPU-cc/1/0"), "x");
    assert_string_equal(names("MIG-GPU-cc/1/1"), "");
    assert_string_equal(names("MIG-GPU-dd/1/0"), "");
    assert_string_equal(names("MIG-GPU-cc"), "");
}

static void an_invalid_entry_ends_the_list_and_a_repeated_one_empties_it(void **state) {
    (void)state;
    assert_string_equal(names(""), "");
    assert_string_equal(names("0,4,1"), "a");
    assert_string_equal(names("0,-1,1"), "a");
    assert_string_equal(names("0,99999999999999999999999"), "a");
    assert_string_equal(names("0,GPU-dd"), "a");
    assert_string_equal(names("GPU-dd,0"), "d");
    assert_string_equal(names("0,1,0"), "");
    assert_string_equal(names("GPU-dd,GPU-dd66"), "");
}

static void the_drivers_list_beats_our_reading_of_the_mask(void **state) {
    (void)state;
    cuda.listing = LISTING_DONE;
    assert_string_equal(names("0,1"), "");
    add(&cuda, "GPU-dd66-06", "?", UNKNOWN)->usable_bytes = 5;
    add(&cuda, "GPU-ff55-05", "?", UNKNOWN);
    add(&cuda, "GPU-9999-99", "z", UNKNOWN);
    assert_string_equal(names("0,1"), "dyz");
    assert_int_equal(visible[0].index, 3);
    assert_int_equal(visible[0].usable_bytes, 5);
    assert_string_equal(visible[1].uuid, "MIG-ff55-05");
    assert_int_equal(visible[2].index, UNKNOWN);
}

static void unknown_uuids_do_not_match_each_other(void **state) {
    (void)state;
    cuda.listing = LISTING_DONE;
    add(&cuda, "", "z", UNKNOWN);
    add(&nvml, "", "e", 4);
    assert_string_equal(names(NULL), "z");
}

static void half_a_list_cannot_resolve_a_mask(void **state) {
    (void)state;
    nvml.listing = LISTING_PENDING;
    assert_string_equal(names("GPU-d"), "");
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(indices_count_cards_and_keep_their_order),
        TEST(a_prefix_must_fit_one_device),
        TEST(an_instance_has_two_names),
        TEST(an_invalid_entry_ends_the_list_and_a_repeated_one_empties_it),
        TEST(the_drivers_list_beats_our_reading_of_the_mask),
        TEST(unknown_uuids_do_not_match_each_other),
        TEST(half_a_list_cannot_resolve_a_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
