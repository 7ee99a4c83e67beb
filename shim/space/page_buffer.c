#include "shim/space/page_buffer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <utlist.h>

struct spare {
    struct spare *next;
};

struct page_buffer *page_buffers_with_memory;

static struct spare *spares;
static size_t buffer_count;

struct page_buffer *page_buffer_create(struct allocation *allocation, uint32_t index) {
    struct page_buffer *page_buffer = malloc(sizeof *page_buffer);
    if (page_buffer)
        *page_buffer = (struct page_buffer){.allocation = allocation, .index = index};
    return page_buffer;
}

void page_buffer_destroy(struct page_buffer *page_buffer) {
    if (!page_buffer)
        return;
    page_buffer_spill(page_buffer);
    pieces_finish(&page_buffer->pieces);
    pieces_finish(&page_buffer->borrowed);
    free(page_buffer);
}

bool page_buffer_take_memory(struct page_buffer *page_buffer, size_t page_size) {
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
    page_buffer->bytes = buffer;
    DL_APPEND(page_buffers_with_memory, page_buffer);
    return true;
}

void page_buffer_spill(struct page_buffer *page_buffer) {
    page_buffer->spilled = true;
    if (!page_buffer->bytes)
        return;
    struct spare *spare = (struct spare *)(void *)page_buffer->bytes;
    LL_PREPEND(spares, spare);
    page_buffer->bytes = NULL;
    DL_DELETE(page_buffers_with_memory, page_buffer);
}

void page_buffer_trim(size_t page_size) {
    while (spares) {
        struct spare *spare = spares;
        spares = spare->next;
        munmap(spare, page_size);
        buffer_count--;
    }
}
