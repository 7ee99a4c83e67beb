/* The headers of GGUF and safetensors files, whole and damaged. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "shim/cli/plan/headers.h"

/* Last, since it makes `fail` a macro. */
#include <cmocka.h>

#define ALIGNMENT 64
#define TENSOR_BYTES 192

enum gguf_type {
    UINT16 = 2,
    UINT32 = 4,
    STRING = 8,
    ARRAY = 9,
    FLOAT64 = 12
};

static uint8_t file[4096];
static size_t size;
static struct failure failure;

static void put_number(uint64_t number, size_t width) {
    for (size_t i = 0; i < width; i++)
        file[size++] = (uint8_t)(number >> 8 * i);
}

static void put_string(const char *text) {
    put_number(strlen(text), 8);
    while (*text)
        put_number((uint8_t)*text++, 1);
}

static void put_zeros(size_t count) {
    memset(file + size, 0, count);
    size += count;
}

static void put_key(const char *key, enum gguf_type type) {
    put_string(key);
    put_number(type, 4);
}

static void put_array(enum gguf_type type, uint64_t count) {
    put_number(type, 4);
    put_number(count, 8);
}

static void start_gguf(uint64_t tensors, uint64_t pairs) {
    size = 0;
    put_number(little_endian((const uint8_t *)"GGUF", 4), 4);
    put_number(3, 4);
    put_number(tensors, 8);
    put_number(pairs, 8);
}

static void put_tensor(uint64_t offset) {
    put_string("tensor");
    put_number(2, 4);
    put_number(4, 8);
    put_number(4, 8);
    put_number(0, 4);
    put_number(offset, 8);
}

static void make_gguf(void) {
    start_gguf(2, 5);
    put_key("general.name", STRING);
    put_string("tiny");
    put_key("tokens", ARRAY);
    put_array(STRING, 2);
    put_string("a");
    put_string("");
    put_key("matrix", ARRAY);
    put_array(ARRAY, 1);
    put_array(FLOAT64, 3);
    put_zeros(3 * sizeof(double));
    put_key("general.alignment", UINT32);
    put_number(ALIGNMENT, 4);
    put_key("split.count", UINT16);
    put_number(3, 2);
    put_tensor(128);
    put_tensor(0);
    put_zeros(-size % ALIGNMENT + TENSOR_BYTES);
}

static void make_safetensors(const char *header, size_t tensor_bytes) {
    size = 0;
    put_string(header);
    put_zeros(tensor_bytes);
}

/* From a copy of exactly that length, so that a sanitizer sees a read past the end. */
static bool measure(bool gguf, size_t length, uint64_t *bytes) {
    uint8_t *copy = memcpy(malloc(MAX(length, 1)), file, length);
    struct gguf_summary summary = {0};
    bool valid = gguf ? gguf_summarize(copy, length, &summary, &failure)
                      : safetensors_measure(copy, length, &summary.tensor_bytes, &failure);
    free(copy);
    *bytes = summary.tensor_bytes;
    return valid;
}

static void assert_refused(bool gguf, const char *words) {
    uint64_t bytes = 0;
    assert_false(measure(gguf, size, &bytes));
    if (!strstr(failure.text, words))
        fail_msg("'%s' lacks '%s'", failure.text, words);
}

static void gguf_tensors_start_at_the_alignment_after_the_header(void **state) {
    (void)state;
    make_gguf();
    struct gguf_summary summary = {0};
    assert_true(gguf_summarize(file, size, &summary, &failure));
    assert_int_equal(summary.tensor_bytes, TENSOR_BYTES);
    assert_int_equal(summary.part_count, 3);
}

static void a_gguf_file_cut_before_its_last_tensor_is_refused(void **state) {
    (void)state;
    make_gguf();
    uint64_t bytes = 0;
    for (size_t length = 0; length <= size - TENSOR_BYTES + 128; length++)
        assert_false(measure(true, length, &bytes));
}

static void gguf_counts_are_not_believed(void **state) {
    (void)state;
    start_gguf(UINT64_MAX, UINT64_MAX);
    assert_refused(true, "damaged");
    for (enum gguf_type type = STRING; type <= FLOAT64 + 1; type++) {
        start_gguf(0, 1);
        put_key("huge", ARRAY);
        put_array(type, UINT64_C(1) << 61);
        assert_refused(true, "damaged");
    }
    start_gguf(0, 1);
    put_key("deep", ARRAY);
    for (int level = 0; level < 100; level++)
        put_array(ARRAY, level < 99);
    assert_refused(true, "damaged");
    start_gguf(0, 1);
    put_key("general.alignment", UINT32);
    put_number(0, 4);
    assert_refused(true, "damaged");
    file[4] = 1;
    assert_refused(true, "version is 1");
}

#define TWO_TENSORS                                                                                \
    "{\"__metadata__\": {\"format\": \"pt\"}, \"a\": {\"data_offsets\": [0, 100]},"                \
    " \"b\": {\"dtype\": \"F16\", \"data_offsets\": [100, 192]}}   "

static void safetensors_are_added_up(void **state) {
    (void)state;
    make_safetensors(TWO_TENSORS, TENSOR_BYTES + 5);
    uint64_t bytes = 0;
    assert_true(measure(false, size, &bytes));
    assert_int_equal(bytes, TENSOR_BYTES);
    for (size_t length = 0; length < size - 5; length++)
        assert_false(measure(false, length, &bytes));
}

static void a_wrong_safetensors_header_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"[1]", "not a JSON object"},
        {"{\"a\": ", "not a JSON object"},
        {"{\"a\": 1}", "'a' has no valid data_offsets"},
        {"{\"a\": {\"data_offsets\": [5, 4]}}", "no valid data_offsets"},
        {"{\"a\": {\"data_offsets\": [-1, 4]}}", "no valid data_offsets"},
        {"{\"a\": {\"data_offsets\": [0, 9]}}", "cut short"},
        {"{\"a\": {\"data_offsets\": [0, 8]}, \"b\": {\"data_offsets\": [0, 8]}}", "overlap"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        make_safetensors(cases[i][0], 8);
        assert_refused(false, cases[i][1]);
    }
}

static void assert_damage_is_harmless(bool gguf) {
    for (size_t bit = 0; bit < 8 * size; bit++) {
        uint64_t bytes = 0;
        file[bit / 8] ^= 1 << bit % 8;
        assert_true(!measure(gguf, size, &bytes) || bytes < size);
        file[bit / 8] ^= 1 << bit % 8;
    }
}

static void no_flipped_bit_gives_more_than_the_file_holds(void **state) {
    (void)state;
    make_gguf();
    assert_damage_is_harmless(true);
    make_safetensors(TWO_TENSORS, TENSOR_BYTES);
    assert_damage_is_harmless(false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gguf_tensors_start_at_the_alignment_after_the_header),
        cmocka_unit_test(a_gguf_file_cut_before_its_last_tensor_is_refused),
        cmocka_unit_test(gguf_counts_are_not_believed),
        cmocka_unit_test(safetensors_are_added_up),
        cmocka_unit_test(a_wrong_safetensors_header_is_refused),
        cmocka_unit_test(no_flipped_bit_gives_more_than_the_file_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
