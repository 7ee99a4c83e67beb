/* What the host's writes do to the pages of one traced allocation. */
#pragma once

#include "shim/base/table.h"

#define BAR_WIDTH 40

enum fate {
    FATE_BLANK,
    FATE_PARTIAL,
    FATE_FRESH, /* uploaded, in a burst that has not ended */
    FATE_SHAREABLE,
    FATE_SMALL, /* how a fresh page is shown while there are too few */
    FATE_REWRITTEN,
    FATE_COUNT
};

struct buffer {
    uint64_t size, page_size, page_count;
    bool allows_gaps; /* as PyTorch leaves them */
    uint8_t *fates;
    struct table partial_pages;
    uint64_t *bytes;     /* by fate, in whole pages; a GPU's buffers add up in one array */
    uint64_t *footprint; /* of host memory, likewise */
    uint64_t fresh_first, fresh_end; /* no fresh page lies outside */
};

enum write_kind {
    WRITE_UPLOAD,
    WRITE_FILL,
    WRITE_OTHER
};

void buffer_init(struct buffer *buffer, uint64_t size, uint64_t page_size, uint64_t *bytes,
                 uint64_t *footprint);
void buffer_finish(struct buffer *buffer);

/* `offset` is inside the buffer. Returns whether anything arrived that could be weights. */
bool buffer_write(struct buffer *buffer, uint64_t offset, uint64_t size, enum write_kind kind);

/* Its pages in that range hold weights that kernels made. */
void buffer_note_found(struct buffer *buffer, uint64_t offset, uint64_t size);

/* Makes the fresh pages shareable. */
void buffer_end_burst(struct buffer *buffer);

/* One mark for each stretch of it, by its commonest fate. Returns the shareable bytes. */
uint64_t buffer_draw(const struct buffer *buffer, enum fate of_fresh, char bar[BAR_WIDTH + 1]);
