#include "shim/rules/words.h"

static uint64_t one_by_one(const char *bytes, size_t count, uint64_t base, unsigned shift) {
    uint64_t found = 0;
    while (count--) {
        uint64_t word;
        memcpy(&word, bytes + count * WORD, WORD);
        found = 2 * found + (word - base < UINT64_C(1) << shift);
    }
    return found;
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

AVX2 static inline uint64_t four(const char *bytes, __m256i bases, __m256i beyond) {
    __m256i offsets = _mm256_sub_epi64(_mm256_loadu_si256((const void *)bytes), bases);
    __m256i inside = _mm256_cmpeq_epi64(_mm256_and_si256(offsets, beyond), _mm256_setzero_si256());
    return (unsigned)_mm256_movemask_pd(_mm256_castsi256_pd(inside));
}

AVX2 static uint64_t four_by_four(const char *bytes, size_t count, uint64_t base, unsigned shift) {
    const __m256i bases = _mm256_set1_epi64x((long long)base);
    const __m256i beyond = _mm256_set1_epi64x((long long)(UINT64_MAX << shift));
    uint64_t found = 0;
    if (count == WORDS_AT_ONCE) {
#pragma GCC unroll 16
        for (size_t next = 0; next < WORDS_AT_ONCE; next += 4)
            found |= four(bytes + next * WORD, bases, beyond) << next;
        return found;
    }
    size_t next = 0;
    for (; next + 4 <= count; next += 4)
        found |= four(bytes + next * WORD, bases, beyond) << next;
    return found | one_by_one(bytes + next * WORD, count - next, base, shift) << next;
}
#endif

uint64_t words_in_range(const char *bytes, size_t count, uint64_t base, unsigned shift) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return four_by_four(bytes, count, base, shift);
#endif
    return one_by_one(bytes, count, base, shift);
}
