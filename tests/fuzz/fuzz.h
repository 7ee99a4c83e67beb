// What every fuzz target needs.
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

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

#define ASSERT_ENDS(text) assert(memchr(text, 0, sizeof(text)))

#endif
