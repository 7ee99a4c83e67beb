// What every fuzz target needs.
#pragma once

#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

struct input {
    const uint8_t *bytes;
    size_t size;
};

// Zeros follow the end of the input.
static inline void take(struct input *input, void *into, size_t size) {
    const size_t taken = size < input->size ? size : input->size;
    memset(into, 0, size);
    memcpy(into, input->bytes, taken);
    input->bytes += taken;
    input->size -= taken;
}

static inline uint8_t take_byte(struct input *input) {
    uint8_t byte;
    take(input, &byte, 1);
    return byte;
}

// Up to the next NUL. The caller frees it.
static inline char *take_text(struct input *input) {
    char *text = strndup((const char *)input->bytes, input->size);
    assert(text);
    const size_t taken = strlen(text) + (strlen(text) < input->size);
    *input = (struct input){input->bytes + taken, input->size - taken};
    return text;
}

// Lays runs of bytes at chosen offsets, because a long record is not found by mutation. A run of no
// bytes ends the record.
static inline void take_runs(struct input *input, void *record, size_t size) {
    const size_t longest_run = 600;
    for (uint16_t run[2]; take(input, run, sizeof run), run[1];) {
        const size_t offset = run[0] % size, length = run[1] % longest_run;
        take(input, (char *)record + offset, length < size - offset ? length : size - offset);
    }
}

#define ASSERT_ENDS(text) assert(memchr(text, 0, sizeof(text)))
