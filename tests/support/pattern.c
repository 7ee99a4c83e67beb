#include "tests/support/pattern.h"

#include <string.h>

#ifdef __x86_64__
#define WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_VECTORS
#endif

// One to one, so no two words of a seed are equal and misplaced data cannot pass for right.
static uint64_t scramble(uint64_t value) {
    value *= 0x9e3779b97f4a7c15U;
    return value ^ (value >> 29);
}

// A loop of its own, which the compiler turns into vector additions.
WIDE_VECTORS static void fill_words(unsigned char *target, uint64_t first, uint64_t count) {
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t word = scramble(first + i);
        memcpy(target + 8 * i, &word, 8);
    }
}

void pattern_fill(unsigned char *target, uint64_t seed, uint64_t offset, uint64_t size) {
    uint64_t key = scramble(scramble(seed + 1));
    while (size > 0) {
        uint64_t word = scramble(key + offset / 8), skip = offset % 8, length = 8 - skip;
        if (skip == 0 && size >= 8) {
            length = size - size % 8;
            fill_words(target, key + offset / 8, length / 8);
        } else {
            length = length < size ? length : size;
            memcpy(target, (unsigned char *)&word + skip, length);
        }
        target += length;
        offset += length;
        size -= length;
    }
}

int64_t pattern_compare(const unsigned char *left, const unsigned char *right, uint64_t size) {
    if (memcmp(left, right, size) == 0)
        return -1;
    int64_t offset = 0;
    while (left[offset] == right[offset])
        offset++;
    return offset;
}

WIDE_VECTORS uint64_t pattern_sum(const uint64_t *source, uint64_t words) {
    uint64_t sum = 0;
    for (uint64_t i = 0; i < words; i++)
        sum += source[i];
    return sum;
}
