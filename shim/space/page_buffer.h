/* Host buffers in which pages that arrive in pieces are put together. Their number is bounded. */
#ifndef WEIGHTPOOL_SPACE_PAGE_BUFFER_H
#define WEIGHTPOOL_SPACE_PAGE_BUFFER_H

#include "shim/rules/pieces.h"
#include "shim/space/allocation.h"

struct assembly {
    struct pieces pieces;
    char *buffer; /* holds the pieces that are not fills */
    bool spilled; /* it gave up its buffer, so only the GPU has those pieces */
    struct allocation *allocation;
    uint32_t index;
    struct assembly *prev, *next;
};

/* Those that have a buffer, oldest first. */
extern struct assembly *buffered_assemblies;

struct assembly *assembly_create(struct allocation *allocation, uint32_t index);
void assembly_destroy(struct assembly *assembly);

/* Fails when all buffers are in use. */
bool assembly_take_buffer(struct assembly *assembly, size_t page_size);

/* The page must be backed. */
void assembly_spill(struct assembly *assembly);

/* Gives the memory of unused buffers back to the system. */
void assembly_trim(size_t page_size);

#endif
