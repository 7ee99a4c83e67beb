/* Host buffers in which pages that arrive in pieces are put together. Their number is bounded. */
#ifndef WEIGHTPOOL_SPACE_PAGE_BUFFER_H
#define WEIGHTPOOL_SPACE_PAGE_BUFFER_H

#include "shim/rules/pieces.h"
#include "shim/space/allocation.h"

struct page_buffer {
    struct pieces pieces;
    char *bytes;  /* holds the pieces that are not fills */
    bool spilled; /* it gave up `bytes`, so only the GPU has those pieces */
    struct allocation *allocation;
    uint32_t index;
    struct page_buffer *prev, *next;
};

/* Oldest first. */
extern struct page_buffer *page_buffers_with_memory;

struct page_buffer *page_buffer_create(struct allocation *allocation, uint32_t index);
void page_buffer_destroy(struct page_buffer *page_buffer);

/* Fails when all buffers are in use. */
bool page_buffer_take_memory(struct page_buffer *page_buffer, size_t page_size);

/* The page must be backed. */
void page_buffer_spill(struct page_buffer *page_buffer);

/* Gives the memory of unused buffers back to the system. */
void page_buffer_trim(size_t page_size);

#endif
