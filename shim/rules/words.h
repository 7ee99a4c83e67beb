/* Finds our addresses among many words, of which few or none are. */
#pragma once

#include "shim/base/common.h"

#define WORD sizeof(uint64_t)
#define WORDS_AT_ONCE 64

/* Bit i is set if word i lies in the 2^shift bytes from `base`. `bytes` need not be aligned. */
uint64_t words_in_range(const char *bytes, size_t count, uint64_t base, unsigned shift);
