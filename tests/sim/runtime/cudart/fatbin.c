#include "tests/sim/runtime/cudart/fatbin.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/runtime/common/driver.h"
#include "tests/sim/runtime/common/report.h"
#include "tests/sim/runtime/cudart/cubin.h"

#define WRAPPER_MAGIC 0x466243b1U
#define FATBIN_MAGIC 0xba55ed50U
enum {
    IMAGE_PTX = 1,
    IMAGE_CUBIN = 2
};
enum {
    DEVICE_TARGET = 80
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
    uint32_t packed_size, unread[2], target, name_offset, name_size;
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

/* A copy that ends in a zero byte, which the caller frees. */
static CUresult image_read(const struct image *image, char **bytes, size_t *size) {
    const char *stored = (const char *)image + image->header_size;
    bool packed = image->flags & (PACKED_LZ4 | PACKED_ZSTD);
    *size = packed ? image->unpacked_size : image->stored_size;
    char *copy = calloc(*size + 1, 1);
    if (!copy)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!packed) {
        memcpy(copy, stored, *size);
    } else if (!image_unpack(image, stored, copy)) {
        report("cannot unpack a fat binary's image for sm_%u", image->target);
        free(copy);
        return CUDA_ERROR_INVALID_IMAGE;
    }
    *bytes = copy;
    return CUDA_SUCCESS;
}

/* The image that follows, or the first one after NULL. */
static const struct image *image_next(const struct wrapper *wrapper, const struct image *image) {
    if (wrapper->magic != WRAPPER_MAGIC || wrapper->fatbin->magic != FATBIN_MAGIC)
        return NULL;
    const char *first = (const char *)wrapper->fatbin + wrapper->fatbin->header_size;
    const char *at = image ? (const char *)image + image->header_size + image->stored_size : first;
    uint64_t left = wrapper->fatbin->images_size - (uint64_t)(at - first);
    image = (const struct image *)at;
    bool fits = left >= sizeof *image && image->header_size >= sizeof *image &&
                image->header_size + image->stored_size <= left;
    return fits ? image : NULL;
}

static bool suits_better(unsigned target, unsigned other) {
    return target > other ? target <= DEVICE_TARGET : target < other && other > DEVICE_TARGET;
}

CUresult fatbin_unpack_ptx(const void *wrapper, char **text) {
    const struct image *best = NULL;
    for (const struct image *image = NULL; (image = image_next(wrapper, image));)
        if (image->kind == IMAGE_PTX && (!best || suits_better(image->target, best->target)))
            best = image;
    *text = NULL;
    size_t size = 0;
    return best ? image_read(best, text, &size) : CUDA_SUCCESS;
}

static CUresult describe_from(const void *wrapper, int kind, const char *kernel, FILE *out) {
    for (const struct image *image = NULL; (image = image_next(wrapper, image));) {
        if (image->kind != kind)
            continue;
        char *bytes = NULL;
        size_t size = 0;
        struct layout layout;
        TRY(image_read(image, &bytes, &size));
        bool found = kind == IMAGE_PTX
                         ? layout_print_from_ptx(bytes, kernel, out)
                         : cubin_find_layout((unsigned char *)bytes, size, kernel, &layout);
        free(bytes);
        if (found && kind == IMAGE_CUBIN && !layout_print(&layout, kernel, out))
            return CUDA_ERROR_INVALID_PTX;
        if (found)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

CUresult fatbin_describe(const void *wrapper, const char *kernel, FILE *out) {
    /* Cubins come first because they are smaller. */
    CUresult status = describe_from(wrapper, IMAGE_CUBIN, kernel, out);
    if (status == CUDA_ERROR_NO_BINARY_FOR_GPU)
        status = describe_from(wrapper, IMAGE_PTX, kernel, out);
    if (status == CUDA_ERROR_NO_BINARY_FOR_GPU)
        report("no image in its fat binary gives the parameter layout of %s", kernel);
    return status;
}
