/* The life of a page.
 *
 *             piece            digested
 *   BLANK ----------> PARTIAL ----------.
 *     |  upload                          v
 *     '-------------> ARRIVING ------> UPLOADED       the only state that can be shared
 *                                        ^
 *   any ---claim----> CLAIMED -----------'
 *   any ---write----> MUTABLE                         also a second piece or upload
 *   any ---hole-----> HOLE, FOREIGN ---part---> BLANK
 *
 * Where its bytes are is a separate matter, which its extent decides. */
#pragma once

#include "shim/base/digest.h"
#include "shim/rules/reason.h"
#include "shim/rules/thresholds.h"

enum page_state {
    PAGE_BLANK,    /* the host has not written it */
    PAGE_PARTIAL,  /* some of it has arrived */
    PAGE_ARRIVING, /* all of it is being copied and digested */
    PAGE_CLAIMED,  /* taken for weights, and the next settle will read it back for a digest */
    PAGE_UPLOADED, /* its digest is known */
    PAGE_MUTABLE,  /* always backed, private and writable, so writes to it need no lock */
    /* It has no memory of ours, so all calls leave it to the driver. */
    PAGE_HOLE,
    PAGE_FOREIGN, /* a hole on which the program has mapped a handle of the driver */
    PAGE_STATE_COUNT
};

enum page_event {
    PAGE_GETS_PIECE,
    PAGE_GETS_UPLOAD,
    PAGE_GETS_DIGEST,
    PAGE_GETS_CLAIM,
    PAGE_GETS_WRITE,
    PAGE_GETS_ROOM, /* its allocation ended in it, and grows */
    PAGE_GETS_HOLE,
    PAGE_GETS_FOREIGN,
    PAGE_GETS_PART, /* it is ours to back again */
    PAGE_EVENT_COUNT
};

/* Why a page is taken for weights. */
enum page_origin {
    ORIGIN_LOADED,   /* before the first model was ready, or from a file or the pool */
    ORIGIN_SENT,     /* to a process that has its model, so probably for a request */
    ORIGIN_FOUND,    /* kernels made it, and requests keep reading it */
    ORIGIN_DECLARED, /* by the program or the operator */
};

/* A page of a model that bulk copies have written again is weights once they have left it alone. */
enum reload {
    RELOAD_NONE,
    RELOAD_AGED,
    RELOAD_FRESH
};

struct page {
    struct digest digest;
    struct extent *extent;           /* NULL while nothing backs it and no extent is held for it */
    struct page_buffer *page_buffer; /* while PARTIAL */
    struct part *part;               /* NULL only for a hole of a reservation */

    uint32_t round;      /* in which it became weights; its bytes may be queued until the next */
    uint32_t doubted_in; /* the round in which a pointer that nothing can clear reached it, or 0 */
    uint32_t free_pages_at_failed_copy; /* if a pointer into it found too little, as guard/target.c
                                           counts */
    /* The gaps between its uploaded tensors lie here. They are zero, so a kernel that clears a
     * tensor in them changes nothing. */
    uint32_t gaps_first, gaps_end;
    _Atomic uint8_t state;
    uint8_t reason; /* why it is private, once UPLOADED or MUTABLE */
    bool constant;
    bool was_shared;
    bool excluded;
    bool follows_cut;       /* extents are to start here, at the bound of a tensor */
    uint8_t origin;         /* an enum page_origin, while it holds weights */
    bool in_model;          /* rules/sharing.h has said so, and it has not been written since */
    _Atomic bool was_model; /* when a write last ended that */
    bool offered;
    bool matched; /* its upload was skipped */
    /* Its contents came by bulk copies, so it may be rewritten weights, unlike a cache. */
    _Atomic bool copied;
    _Atomic uint8_t reload; /* an enum reload */
};

/* What a look at a whole page's bytes tells. */
struct page_facts {
    struct digest digest;
    bool constant;
};

static inline bool page_is_hole(const struct page *page) {
    return page->state >= PAGE_HOLE;
}

static inline bool page_was_found(const struct page *page) {
    return page->origin == ORIGIN_FOUND;
}

enum page_state page_after(enum page_state state, enum page_event event);

/* Whether the guard has to watch kernels that can reach it. */
bool page_holds_weights(const struct page *page);

/* Why it is not shared, given that it is backed and private. */
enum reason page_reason(const struct page *page);

struct page_facts page_examine(const void *bytes, size_t size, uint64_t seed);

/* Whether an allocation of this size gets pages, or is left to the driver. */
static inline bool size_gets_pages(uint64_t size) {
    return size >= SMALLEST_LARGE_ALLOCATION;
}

/* The life of an extent.
 *
 *               attach, and back by loan
 *   HELD <----------------------------> SHARED
 *     |                                  ^  |
 *     | take                      commit |  | withdraw
 *     v         seal                     |  |
 *   PRIVATE ------------> SEALED --------'  |
 *           <------------    ^--------------'
 *              unseal
 *
 * Any other change replaces the extent by a copy. */

enum extent_state {
    EXTENT_HELD,    /* the pool's, and not mapped */
    EXTENT_PRIVATE, /* writable */
    EXTENT_SEALED,  /* read-only, and nobody else has it */
    EXTENT_SHARED,  /* read-only, and others may map it */
    EXTENT_STATE_COUNT
};

enum extent_event {
    EXTENT_GETS_ATTACH, /* mapped read-only, after all its pages have matched */
    EXTENT_GETS_TAKE,   /* mapped writable: it is new, withdrawn, or opened through IPC */
    EXTENT_GETS_SEAL,
    EXTENT_GETS_UNSEAL,
    EXTENT_GETS_COMMIT,   /* the keeper has it, or may have */
    EXTENT_GETS_WITHDRAW, /* the keeper has confirmed that nobody else has it */
    EXTENT_GETS_LOAN,     /* unmapped but kept, while a trial's copy stands in for it */
    EXTENT_EVENT_COUNT
};

#define EXTENT_FORBIDDEN EXTENT_STATE_COUNT

/* EXTENT_FORBIDDEN if that event cannot happen in that state. */
enum extent_state extent_after(enum extent_state state, enum extent_event event);

/* The parts of one page that have been written so far. */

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
