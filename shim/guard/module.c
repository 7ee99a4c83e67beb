#include "shim/guard/module.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/guard/handle_map.h"
#include "shim/rules/thresholds.h"

#define FAT_BINARY_MAGIC UINT32_C(0xba55ed50)
#define FAT_WRAPPER_MAGIC UINT32_C(0x466243b1)

struct fat_wrapper {
    uint32_t magic, version;
    const void *image;
};

struct fat_header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

static struct handle_map digests;

static size_t cubin_size(const char *image) {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    return MAX(header.e_shoff + (size_t)header.e_shnum * header.e_shentsize,
               header.e_phoff + (size_t)header.e_phnum * header.e_phentsize);
}

struct digest module_digest_image(const void *image) {
    uint32_t magic = 0;
    memcpy(&magic, image, sizeof magic);
    if (magic == FAT_WRAPPER_MAGIC) {
        image = ((const struct fat_wrapper *)image)->image;
        memcpy(&magic, image, sizeof magic);
    }
    if (magic == FAT_BINARY_MAGIC) {
        struct fat_header header;
        memcpy(&header, image, sizeof header);
        return digest_bytes(image, MIN(header.header_size + header.size, FAT_BINARY_SAMPLE), 0);
    }
    bool is_cubin = memcmp(image, ELFMAG, SELFMAG) == 0;
    return digest_bytes(image, is_cubin ? cubin_size(image) : strlen(image), 0);
}

struct digest module_digest_file(const char *path) {
    struct digest digest = digest_unique();
    struct stat status;
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return digest;
    if (fstat(file, &status) == 0) {
        void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        if (bytes != MAP_FAILED) {
            digest = digest_bytes(bytes, (size_t)status.st_size, 0);
            munmap(bytes, (size_t)status.st_size);
        }
    }
    close(file);
    return digest;
}

struct digest module_digest(const void *module) {
    const struct digest *digest = module ? handle_map_get(&digests, module) : NULL;
    return digest ? *digest : (struct digest){0};
}

void module_note(const void *module, struct digest *digest) {
    free(handle_map_get(&digests, module));
    if (!handle_map_set(&digests, module, digest))
        free(digest);
}
