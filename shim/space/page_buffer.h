/* Host buffers in which pages that arrive in pieces are put together. Their number is bounded. */
#pragma once

#include "shim/rules/pieces.h"
#include "shim/space/allocation.h"

/* What WEIGHTPOOL_VERIFY=file knows of a page's pieces. load/file/recall.h has the names. */
struct recipe {
    struct digest sum;      /* of all their names */
    struct digest files[8]; /* the names of those that the keeper did not know */
    uint32_t file_count;
    bool incomplete; /* one has no name */
};

struct page_buffer {
    struct pieces pieces;
    char *bytes;  /* holds the pieces that are not fills */
    bool spilled; /* it gave up `bytes`, so only the GPU has those pieces */
    /* Pieces that are not in `bytes` yet, since the held extent's page has them, and its digest. */
    struct pieces borrowed;
    struct digest lender;
    uint32_t bytes_found_equal; /* of its pieces, when it was last seen to equal that page */
    struct recipe recipe;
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
