#include "shim/space/page_buffer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <utlist.h>

struct spare {
    struct spare *next;
};

struct assembly *buffered_assemblies;

static struct spare *spares;
static size_t buffer_count;

struct assembly *assembly_create(struct allocation *allocation, uint32_t index) {
    struct assembly *assembly = malloc(sizeof *assembly);
    if (assembly)
        *assembly = (struct assembly){.allocation = allocation, .index = index};
    return assembly;
}

void assembly_destroy(struct assembly *assembly) {
    if (!assembly)
        return;
    assembly_spill(assembly);
    pieces_finish(&assembly->pieces);
    free(assembly);
}

bool assembly_take_buffer(struct assembly *assembly, size_t page_size) {
    void *buffer = spares;
    if (spares) {
        spares = spares->next;
    } else if (buffer_count < MAX(FEWEST_PAGE_BUFFERS, PAGE_BUFFER_BUDGET / page_size)) {
        /* Not malloc, which would tune itself to these sizes for the whole program. */
        buffer = mmap(NULL, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        buffer_count += buffer != MAP_FAILED;
    }
    if (!buffer || buffer == MAP_FAILED)
        return false;
    assembly->buffer = buffer;
    DL_APPEND(buffered_assemblies, assembly);
    return true;
}

void assembly_spill(struct assembly *assembly) {
    assembly->spilled = true;
    if (!assembly->buffer)
        return;
    struct spare *spare = (struct spare *)(void *)assembly->buffer;
    LL_PREPEND(spares, spare);
    assembly->buffer = NULL;
    DL_DELETE(buffered_assemblies, assembly);
}

void assembly_trim(size_t page_size) {
    while (spares) {
        struct spare *spare = spares;
        spares = spare->next;
        munmap(spare, page_size);
        buffer_count--;
    }
}
