// shim/digest/kernel.ptx describes the parameters.
#include "tests/sim/driver/work/product_twins.h"

#include <stdint.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    SLICE_PAGES = 256,
    TILE_SIZE = 32 << 10,
    SAMPLE_WORDS = 8192,
};

// A twin is not told the grid, but the unused addresses are zero.
static void digest(void **params) {
    const char *const *pages = params[1];
    size_t size = (size_t)TILE_SIZE * *(const uint32_t *)params[2];
    uint64_t(*results)[3] = *(void **)params[3];
    for (size_t i = 0; i < SLICE_PAGES && pages[i]; i++) {
        XXH128_hash_t hash =
            XXH3_128bits_withSecret(pages[i], size, params[0], XXH3_SECRET_DEFAULT_SIZE);
        results[i][0] = hash.low64;
        results[i][1] = hash.high64;
        results[i][2] = memcmp(pages[i], pages[i] + 8, size - 8) == 0;
    }
}

static void fill_sample(void **params) {
    uint64_t *sample = *(void **)params[0];
    for (uint64_t i = 0; i < SAMPLE_WORDS; i++)
        sample[i] = (i + 1) * *(const uint64_t *)params[1];
}

void (*product_twin(const char *kernel))(void **params) {
    if (strcmp(kernel, "weightpool_digest") == 0)
        return digest;
    return strcmp(kernel, "weightpool_fill_sample") == 0 ? fill_sample : NULL;
}
