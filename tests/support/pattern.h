// Test data at memory speed, for the test programs and harness/weights.py.
#pragma once

#include <stdint.h>

// Writes bytes [offset, offset + size) of the seed's endless noise.
void pattern_fill(unsigned char *target, uint64_t seed, uint64_t offset, uint64_t size);
// The offset of the first difference, or -1.
int64_t pattern_compare(const unsigned char *left, const unsigned char *right, uint64_t size);
uint64_t pattern_sum(const uint64_t *source, uint64_t words);
