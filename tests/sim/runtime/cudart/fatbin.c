#include "tests/sim/runtime/cudart/fatbin.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

#include "tests/sim/runtime/common/report.h"
#include "tests/sim/runtime/cudart/cubin.h"

#define WRAPPER_MAGIC 0x466243b1U
#define FATBIN_MAGIC 0xba55ed50U
enum {
    IMAGE_CUBIN = 2
};
enum {
    PACKED_LZ4 = 0x2000,
    PACKED_ZSTD = 0x8000
};

struct fatbin {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t images_size;
};

struct wrapper {
    uint32_t magic, version;
    const struct fatbin *fatbin;
};

struct image {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t stored_size;
    uint32_t packed_size, unread[5];
    uint64_t flags, reserved, unpacked_size;
};

/* Opened late, so that a process that launches no kernel loads nothing. */
static void *decompressor_find(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW);
    void *entry = handle ? dlsym(handle, name) : NULL;
    if (!entry)
        report("cannot unpack a fat binary: %s", dlerror());
    return entry;
}

static bool image_unpack(const struct image *image, const void *packed, void *out) {
    if (image->flags & PACKED_ZSTD) {
        size_t (*zstd)(void *, size_t, const void *, size_t) =
            decompressor_find("libzstd.so.1", "ZSTD_decompress");
        return zstd &&
               zstd(out, image->unpacked_size, packed, image->packed_size) == image->unpacked_size;
    }
    int (*lz4)(const void *, void *, int, int) =
        decompressor_find("liblz4.so.1", "LZ4_decompress_safe");
    int size = (int)image->unpacked_size;
    return lz4 && lz4(packed, out, (int)image->packed_size, size) == size;
}

static bool image_find_layout(const struct image *image, const char *kernel,
                              struct layout *layout) {
    const unsigned char *stored = (const unsigned char *)image + image->header_size;
    if (!(image->flags & (PACKED_LZ4 | PACKED_ZSTD)))
        return cubin_find_layout(stored, image->stored_size, kernel, layout);
    unsigned char *cubin = malloc(image->unpacked_size);
    bool found = cubin && image_unpack(image, stored, cubin) &&
                 cubin_find_layout(cubin, image->unpacked_size, kernel, layout);
    free(cubin);
    return found;
}

bool fatbin_find_layout(const void *wrapper, const char *kernel, struct layout *layout) {
    const struct wrapper *outer = wrapper;
    if (outer->magic != WRAPPER_MAGIC || outer->fatbin->magic != FATBIN_MAGIC)
        return false;
    const char *images = (const char *)outer->fatbin + outer->fatbin->header_size;
    uint64_t size = outer->fatbin->images_size;
    for (uint64_t at = 0; size - at >= sizeof(struct image);) {
        const struct image *image = (const struct image *)(images + at);
        uint64_t length = image->header_size + image->stored_size;
        if (image->header_size < sizeof *image || length > size - at)
            return false;
        if (image->kind == IMAGE_CUBIN && image_find_layout(image, kernel, layout))
            return true;
        at += length;
    }
    return false;
}
