#include "tests/sim/runtime/cudart/cubin.h"

#include <elf.h>
#include <stdint.h>
#include <string.h>

#define INFO_PREFIX ".nv.info."

/* A kernel's info section is a run of these. Only FORMAT_SIZED is followed by `value` bytes. */
struct attribute {
    uint8_t format, kind;
    uint16_t value;
};
enum {
    FORMAT_SIZED = 4
};
enum {
    KIND_PARAMETER = 0x17,
    KIND_TOTAL_SIZE = 0x19,
    KIND_LARGE_PARAMETER = 0x45
};

struct parameter_row {
    uint32_t index;
    uint16_t ordinal, offset;
    uint32_t packed; /* the size is its top 14 bits, or its low 16 for a large parameter */
};

struct span {
    const unsigned char *bytes;
    size_t size;
};

static bool span_cut(struct span whole, size_t offset, size_t size, struct span *part) {
    if (offset > whole.size || size > whole.size - offset)
        return false;
    *part = (struct span){whole.bytes + offset, size};
    return true;
}

static bool span_read(struct span span, size_t offset, void *out, size_t size) {
    struct span part;
    if (!span_cut(span, offset, size, &part))
        return false;
    memcpy(out, part.bytes, size);
    return true;
}

static bool span_holds(struct span span, size_t offset, const char *text, size_t length) {
    struct span part;
    return span_cut(span, offset, length, &part) && memcmp(part.bytes, text, length) == 0;
}

static bool section_read(struct span image, const Elf64_Ehdr *header, size_t index,
                         Elf64_Shdr *section) {
    return span_read(image, header->e_shoff + index * sizeof *section, section, sizeof *section);
}

static bool info_find(struct span image, const char *kernel, struct span *info) {
    Elf64_Ehdr header;
    Elf64_Shdr section;
    struct span names;
    if (!span_holds(image, 0, ELFMAG, SELFMAG) || !span_read(image, 0, &header, sizeof header) ||
        !section_read(image, &header, header.e_shstrndx, &section) ||
        !span_cut(image, section.sh_offset, section.sh_size, &names))
        return false;
    size_t prefix = strlen(INFO_PREFIX), length = strlen(kernel) + 1;
    for (size_t i = 0; i < header.e_shnum && section_read(image, &header, i, &section); i++)
        if (span_holds(names, section.sh_name, INFO_PREFIX, prefix) &&
            span_holds(names, section.sh_name + prefix, kernel, length))
            return span_cut(image, section.sh_offset, section.sh_size, info);
    return false;
}

static bool layout_adds_up(const struct layout *layout, unsigned total) {
    unsigned end = 0;
    for (unsigned i = 0; i < layout->count; i++) {
        if (layout->parameters[i].size == 0 || layout->parameters[i].offset < end)
            return false;
        end = layout->parameters[i].offset + layout->parameters[i].size;
    }
    return end == total;
}

bool cubin_find_layout(const unsigned char *image, size_t size, const char *kernel,
                       struct layout *layout) {
    struct span info;
    if (!info_find((struct span){image, size}, kernel, &info))
        return false;
    memset(layout, 0, sizeof *layout);
    unsigned total = 0;
    struct attribute attribute;
    for (size_t at = 0; span_read(info, at, &attribute, sizeof attribute);) {
        at += sizeof attribute;
        if (attribute.kind == KIND_TOTAL_SIZE)
            total = attribute.value;
        if (attribute.kind == KIND_PARAMETER || attribute.kind == KIND_LARGE_PARAMETER) {
            struct parameter_row row;
            if (!span_read(info, at, &row, sizeof row) || row.ordinal >= LAYOUT_MAX_PARAMETERS)
                return false;
            layout->parameters[row.ordinal] = (struct parameter){
                row.offset,
                attribute.kind == KIND_PARAMETER ? row.packed >> 18 : row.packed & 0xffff};
            if (row.ordinal >= layout->count)
                layout->count = row.ordinal + 1U;
        }
        if (attribute.format == FORMAT_SIZED)
            at += attribute.value;
    }
    return layout_adds_up(layout, total);
}
