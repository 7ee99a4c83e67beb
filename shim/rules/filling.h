/* Tells a load from a request, by what one thread has done since it last freed anything. A load
 * fills each new allocation with an upload, and keeps it. A request frees what it allocates. */
#pragma once

#include "shim/rules/bitmap.h"
#include "shim/rules/thresholds.h"

/* The small allocations of one size. */
struct series {
    uint32_t size, filled_bytes;
    uint64_t slab; /* the address of the one that they go to, or 0 */
};

/* All zero means nothing yet. */
struct filling {
    uint64_t address, size; /* of the latest allocation, until it is filled */
    uint64_t filled_bytes;
    bool is_ours;   /* the latest allocation */
    bool confirmed; /* it is ours, and was filled */
    uint32_t series_count;
    struct series series[16];
};

/* What the process has learnt about sizes, by their hashes. A mix-up costs only some sharing. */
#define SIZE_HASH_BITS 15
struct size_set {
    bitmap_word words[(1 << SIZE_HASH_BITS) / BITMAP_BITS];
};

bool size_set_has(const struct size_set *set, uint64_t size);
void size_set_put(struct size_set *set, uint64_t size, bool present);

static inline void filling_note_allocation(struct filling *filling, uint64_t address, uint64_t size,
                                           bool is_ours) {
    if (size < SMALLEST_BLOCK)
        return;
    filling->address = address;
    filling->size = size;
    filling->is_ours = is_ours;
    filling->confirmed = false;
}

/* An upload of that size starts where the latest allocation does. */
void filling_note_first_upload(struct filling *filling, uint64_t size);

static inline void filling_note_upload(struct filling *filling, uint64_t address, uint64_t size) {
    if (UNLIKELY(address == filling->address))
        filling_note_first_upload(filling, size);
}

static inline void filling_note_free(struct filling *filling) {
    filling->address = filling->filled_bytes = filling->series_count = 0;
    filling->confirmed = false;
}

/* By the driver, which gives larger ones whole pages. */
static inline bool size_is_packed(uint64_t size) {
    return size <= SHORTEST_SERIES / 2;
}

/* The series that a small allocation continues, or NULL if it is left to the driver. The first few
 * of each size are. So the rest lie at the same offsets in every process, whatever it did before
 * the load, and a rare size wastes no page. */
struct series *filling_series_for(struct filling *filling, uint64_t size);

/* Whether the next large allocation looks like one more of a load. */
static inline bool filling_goes_on(const struct filling *filling) {
    return filling->filled_bytes >= SMALLEST_LARGE_ALLOCATION && !filling->address;
}
