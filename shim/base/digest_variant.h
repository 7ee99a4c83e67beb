/* Defines one build of the hash. The compiler's flags decide which vector unit xxHash uses. */
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "shim/base/digest.h"

struct digest digest_portable(const void *bytes, size_t size, uint64_t seed);
struct digest digest_avx2(const void *bytes, size_t size, uint64_t seed);
struct digest digest_avx512(const void *bytes, size_t size, uint64_t seed);

#define DEFINE_DIGEST_VARIANT(name)                                                                \
    struct digest name(const void *bytes, size_t size, uint64_t seed) {                            \
        XXH128_hash_t hash = XXH3_128bits_withSeed(bytes, size, seed);                             \
        return (struct digest){hash.low64, hash.high64};                                           \
    }
