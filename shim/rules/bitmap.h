/* Bits that any thread may read and change without a lock. */
#pragma once

#include "shim/base/common.h"

#define BITMAP_BITS 64
#define NO_BIT SIZE_MAX

typedef _Atomic uint64_t bitmap_word;

static inline void bitmap_put(bitmap_word *bitmap, size_t bit, bool value) {
    const uint64_t mask = UINT64_C(1) << bit % BITMAP_BITS;
    if (value)
        atomic_fetch_or(&bitmap[bit / BITMAP_BITS], mask);
    else
        atomic_fetch_and(&bitmap[bit / BITMAP_BITS], ~mask);
}

/* The highest bit that is set from `first` to `last`, both included, or NO_BIT. */
static inline size_t bitmap_last(const bitmap_word *bitmap, size_t first, size_t last) {
    size_t index = last / BITMAP_BITS;
    uint64_t bits = bitmap[index] & UINT64_MAX >> (BITMAP_BITS - 1 - last % BITMAP_BITS);
    while (!bits && index > first / BITMAP_BITS)
        bits = bitmap[--index];
    if (!bits)
        return NO_BIT;
    const size_t found = index * BITMAP_BITS + BITMAP_BITS - 1 - (size_t)__builtin_clzll(bits);
    return found >= first ? found : NO_BIT;
}

/* Whether all from `first` to `last` are set, both included. */
static inline bool bitmap_is_full(const bitmap_word *bitmap, size_t first, size_t last) {
    uint64_t wanted = UINT64_MAX << first % BITMAP_BITS;
    for (size_t index = first / BITMAP_BITS; index < last / BITMAP_BITS; index++) {
        if (wanted & ~bitmap[index])
            return false;
        wanted = UINT64_MAX;
    }
    wanted &= UINT64_MAX >> (BITMAP_BITS - 1 - last % BITMAP_BITS);
    return !(wanted & ~bitmap[last / BITMAP_BITS]);
}
