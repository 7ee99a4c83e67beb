/* The parts of one page that have been written so far. */
#pragma once

#include "shim/base/common.h"
#include "shim/rules/thresholds.h"

/* The driver and PyTorch both round sizes up to this. */
#define ALLOCATOR_ALIGNMENT 512

struct piece {
    uint32_t offset, size;
    bool is_fill;
    uint32_t pattern; /* of a fill: the four bytes at every offset that is a multiple of four */
};

/* Sorted and disjoint. All zero means none. */
struct pieces {
    struct piece *items;
    size_t capacity;
    uint32_t count, bytes;
};

/* The part of a write that lies in the page `index`. `offset` is from the allocation's start. */
struct piece piece_of_write(uint64_t offset, uint64_t size, uint64_t page_size, uint64_t index);

/* Whether a fill of unwritten bytes counts as part of an upload. */
static inline bool fill_is_padding(uint64_t size) {
    return size < SMALLEST_BULK_FILL;
}

bool pieces_overlap(const struct pieces *pieces, uint32_t offset, uint32_t size);

/* Whether this is a first write to its bytes, of a page that is still worth putting together. */
bool pieces_accept(const struct pieces *pieces, struct piece piece);

/* The piece must not overlap. Fails without memory, or beyond MOST_PIECES. */
bool pieces_add(struct pieces *pieces, struct piece piece);

/* Whether the first `size` bytes have only gaps under SMALLEST_HOLE. */
bool pieces_are_whole(const struct pieces *pieces, uint32_t size);

/* From the first gap that could hold a tensor to the end of the last. Empty if there is none. */
struct piece pieces_span_of_gaps(const struct pieces *pieces, uint32_t size);

/* Writes the fills and zeroes the gaps, in a page that holds the other pieces' bytes already. */
void pieces_complete(const struct pieces *pieces, char *page, uint32_t size);

/* Writes the piece->size bytes of a fill. */
void piece_render(const struct piece *piece, char *out);

void pieces_finish(struct pieces *pieces);
