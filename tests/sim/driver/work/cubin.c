#include "tests/sim/driver/work/cubin.h"

#include "tests/sim/driver/core/api.h"

#include <elf.h>
#include <string.h>

#define PTX_SECTION ".nv_debug_ptx_txt"

bool cubin_is_one(const char *image) {
    return strncmp(image, ELFMAG, SELFMAG) == 0;
}

static Elf64_Shdr section_at(const char *image, const Elf64_Ehdr *header, size_t index) {
    Elf64_Shdr section;
    memcpy(&section, image + header->e_shoff + index * sizeof section, sizeof section);
    return section;
}

// The driver is told no size, so it has to trust the header.
char *cubin_copy_ptx(const char *image) {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    const char *names = image + section_at(image, &header, header.e_shstrndx).sh_offset;
    for (size_t i = 0; i < header.e_shnum; i++) {
        const Elf64_Shdr section = section_at(image, &header, i);
        if (strncmp(names + section.sh_name, PTX_SECTION, strlen(PTX_SECTION)) != 0)
            continue;
        const char *lines = image + section.sh_offset; // each ends in a zero byte
        char *text = must_allocate(section.sh_size + 1);
        for (size_t at = 0; at < section.sh_size; at++)
            text[at] = (char)(lines[at] ? lines[at] : '\n');
        return text;
    }
    return NULL;
}
