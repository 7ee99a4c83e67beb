/* Large allocations, and the one address reservation that they all lie in. */
#pragma once

#include "shim/rules/objects.h"
#include "shim/rules/sharing.h"
#include "shim/rules/terms.h"
#include "shim/sync/device.h"

enum allocation_life {
    ALLOCATION_LIVE,
    ALLOCATION_BUSY,    /* one thread is freeing or opening it, and has let go of the lock */
    ALLOCATION_RETIRED, /* freed, and destroyed once the GPU is done with it */
};

enum bounds {
    BOUNDS_UNKNOWN,
    BOUNDS_TENSORS, /* the program's allocator reports all that it cuts out of it */
    BOUNDS_LOST,    /* it reported something that could not be recorded */
};

/* An allocation is made of parts: one for each mapping in a reservation of the program, and
 * otherwise one in all. No extent leaves its part, and the pool takes each for an allocation. */
struct part {
    struct allocation *allocation; /* NULL for a handle of the program that is not mapped yet */
    uint32_t first, end;           /* a slab's includes the pages that it may yet get */
    uint64_t size, serial;         /* that the pool knows it by */
    /* It counts against the number of parts of this size that the pool has. If the pool has two of
     * 1 GiB, a process defers its first two of that size and backs the third. */
    bool predicted;
    bool of_own_model, in_use; /* what the pool said of those then */
};

#define MOST_BLOCKS ((uint32_t)(CELL_SIZE / SMALLEST_BLOCK))

/* What the program takes for one allocation: a piece of a slab, or else all of one of ours. */
struct block {
    CUdeviceptr base;
    size_t size;
    uint32_t index;
};

/* Recycled and never freed: a launch follows any word that looks like one of our addresses, without
 * the lock, and may find an allocation that another thread is freeing. */
struct allocation {
    _Atomic CUdeviceptr base;
    _Atomic CUdeviceptr weights_end; /* no page from here on holds weights */
    _Atomic uint32_t absent_pages;   /* that are not mapped */
    _Atomic uint32_t page_count;
    _Atomic size_t size;
    _Atomic uint8_t bounds;       /* an enum bounds */
    _Atomic bool has_new_tensors; /* on top of weights */
    _Atomic uint64_t serial;      /* 0 once destroyed, and new when it loses a part */
    _Atomic size_t reserved;      /* the size of the program's reservation, if it is one */
    struct device *_Atomic device;
    _Atomic(CUcontext) context;
    _Atomic(CUmemoryPool) stream_pool; /* if it stands in for a stream-ordered allocation */
    _Atomic enum allocation_life life;
    _Atomic unsigned opened; /* how often, if it is another process's memory */
    _Atomic bool sync_memops;
    _Atomic bool has_freed_tensor;
    _Atomic bool has_reloads; /* some page's `reload` may be set */
    /* If it is a slab, or another process's slab of which one block was opened. */
    _Atomic uint32_t block_size;
    bitmap_word live_blocks[MOST_BLOCKS / BITMAP_BITS];

    /* The rest needs the lock. */
    struct page *pages;
    struct stand_in *_Atomic *mapped; /* on each page of a reservation; needs no lock */
    uint64_t first_serial;
    /* Once it is retired, the GPU is done with it after this event, or else after this fence. It is
     * done with a live slab's freed blocks after the fence too. */
    CUevent freed_after;
    uint64_t freed_before_fence;

    struct part whole; /* unless it is a reservation */
    uint32_t predicted_parts;
    bool deferred_again; /* after a launch had backed it */
    bool provisional;    /* the memory limit has not been applied to it */
    bool pinned;         /* others address it, so it stays private and is never remapped */
    bool is_late; /* its first upload came after the process had its model, and from no load */
    bool in_later_load; /* it came then, but from one, as from a file */
    bool offers_due;    /* what it could offer may differ from what the keeper has */
    bool wanted;        /* a second process has asked for its offers, so they are sealed */
    bool flush_put_off; /* a launch has left its open pages alone, for want of room */
    /* It was promised, and does not fit. This much of it goes to the host before any takes the GPU,
     * which leaves free there what the program and its neighbours count on. */
    uint64_t host_first_bytes;
    bool overdrawn;
    bool exported; /* for IPC */
    struct digest ipc_secret;

    /* slab.h */
    bool is_slab, has_lost_block, needs_trim;
    uint64_t reuses;
    unsigned frees_under_way; /* that wait for the GPU */
    uint64_t freed_in;        /* the id of the stream whose work may still use its free blocks, 0 or
                                 ANY_STREAM */

    struct settle_status settle;
    int64_t reloads_aged_at, reloaded_at, reload_patience; /* contents.h */
    uint64_t uploaded_bytes;
    int64_t uploaded_at; /* or when it was made */
    uint64_t launch_era; /* of its first upload */

    struct allocation *prev, *next; /* by address */
};

/* Adjacent pages of one allocation. */
struct pages {
    struct allocation *allocation;
    uint32_t first, end;
};

#define SCRATCH_CELLS 2

/* The first cells are scratch, for handles that are filled or read before they get their place. An
 * unmapped page follows each allocation, so a pointer just past one is in no other. */
struct arena {
    _Atomic uint64_t size; /* a power of two, or 0 until the rest is set */
    CUdeviceptr base;
    unsigned size_shift, page_shift;
    size_t page_size;
    uint32_t cell_pages;
    struct allocation *_Atomic *owners; /* of each page */
    bitmap_word *weight_pages;          /* those that hold weights */
    bitmap_word *escaped_pages;         /* guard/escape.h */
    /* For each page: the process.epoch in which a pointer into it was found to reach no weights. */
    _Atomic uint64_t *plain_in;
    struct object_table tensors;
    struct allocation *allocations;
    uint64_t allocated_bytes;
};

extern struct arena arena;

/* Where the running settle is. It lets go of the lock between steps, so if that allocation is
 * destroyed meanwhile, this moves to the first page of the next. */
extern struct walk {
    struct allocation *allocation;
    uint32_t page;
} arena_walk;

/* Reserves it at the first call. Fails for a device whose granules do not fit its pages. */
bool arena_prepare(const struct device *device, struct failure *failure);

/* These three need no lock. */
static inline bool arena_contains(CUdeviceptr address) {
    uint64_t size = atomic_load_explicit(&arena.size, memory_order_acquire);
    return size && address - arena.base < size;
}

/* The address must be in the arena. */
static inline struct allocation *arena_owner(CUdeviceptr address) {
    return atomic_load_explicit(&arena.owners[(address - arena.base) >> arena.page_shift],
                                memory_order_acquire);
}

static inline struct allocation *allocation_at(CUdeviceptr address) {
    return arena_contains(address) ? arena_owner(address) : NULL;
}

static inline size_t pages_bytes(uint32_t count) {
    return (size_t)count << arena.page_shift;
}

static inline size_t pages_size(struct pages pages) {
    return pages_bytes(pages.end - pages.first);
}

static inline struct pages pages_of_all(struct allocation *allocation) {
    return (struct pages){allocation, 0, allocation->page_count};
}

static inline CUdeviceptr arena_scratch(unsigned cell) {
    return arena.base + cell * CELL_SIZE;
}

static inline CUdeviceptr page_address(const struct allocation *allocation, uint32_t index) {
    return allocation->base + pages_bytes(index);
}

static inline uint32_t page_index(const struct allocation *allocation, CUdeviceptr address) {
    return (uint32_t)((address - allocation->base) >> arena.page_shift);
}

static inline size_t page_in_arena(const struct allocation *allocation, uint32_t index) {
    return ((allocation->base - arena.base) >> arena.page_shift) + index;
}

static inline bool page_has_escaped(const struct allocation *allocation, uint32_t index) {
    const size_t bit = page_in_arena(allocation, index);
    return bitmap_last(arena.escaped_pages, bit, bit) != NO_BIT;
}

/* The bytes of a page that lie inside the allocation. */
static inline uint32_t page_payload(const struct allocation *allocation, uint32_t index) {
    return (uint32_t)MIN(arena.page_size, allocation->size - pages_bytes(index));
}

/* The size that the pool knows slabs by, which no allocation has. */
static inline uint64_t slab_size_hint(size_t block_size) {
    return (UINT64_C(1) << 48) + block_size;
}

static inline size_t block_stride(size_t block_size) {
    return roundup(block_size, ALLOCATOR_ALIGNMENT);
}

/* All zero if the address is in none. Needs no lock. */
static inline struct block block_at(const struct allocation *allocation, CUdeviceptr address) {
    const CUdeviceptr base = allocation->base;
    const size_t size = allocation->size, block_size = allocation->block_size;
    if (address - base >= size)
        return (struct block){0};
    if (LIKELY(!block_size))
        return (struct block){base, size, 0};
    const size_t index = (address - base) / block_stride(block_size);
    const CUdeviceptr start = base + index * block_stride(block_size);
    return address - start < block_size && index < MOST_BLOCKS &&
                   bitmap_last(allocation->live_blocks, index, index) != NO_BIT
               ? (struct block){start, block_size, (uint32_t)index}
               : (struct block){0};
}

static inline uint32_t cell_start(const struct allocation *allocation, uint32_t index) {
    const struct part *part = allocation->pages[index].part;
    return part ? index - ((index - part->first) & (arena.cell_pages - 1)) : index;
}

static inline uint32_t cell_end(const struct allocation *allocation, uint32_t index) {
    const struct part *part = allocation->pages[index].part;
    return part ? MIN(cell_start(allocation, index) + arena.cell_pages, part->end) : index + 1;
}

static inline bool allocation_holds(const struct allocation *allocation, CUdeviceptr address,
                                    size_t size) {
    const struct block block = block_at(allocation, address);
    return block.size && size <= block.size - (address - block.base);
}

/* All its pages are blank and absent. NULL without addresses or host memory. */
struct allocation *allocation_create(struct device *device, CUcontext context, size_t size);

/* The pages that it gains or loses have no memory. */
void allocation_resize(struct allocation *allocation, size_t size, uint32_t page_count);

uint64_t allocation_new_serial(void);

/* Notes where a new one came from, before it is given to the program. */
void allocation_set_origin(struct allocation *allocation, CUmemoryPool stream_pool,
                           bool provisional);

/* Sets `overdrawn` and `host_first_bytes`. */
void allocation_overdraw(struct allocation *allocation, uint64_t bytes);

/* Its extents must be gone. */
void allocation_destroy(struct allocation *allocation);

/* The only way that `settle` changes. */
void allocation_note_settle(struct allocation *allocation, enum settle_event event);

static inline bool allocation_holds_weights(const struct allocation *allocation) {
    return allocation->weights_end != allocation->base;
}

/* It is deferred for its size, and has had none. */
static inline bool allocation_awaits_uploads(const struct allocation *allocation) {
    return allocation->predicted_parts && allocation->absent_pages && !allocation->uploaded_bytes;
}

void allocation_note_mapped(struct allocation *allocation, uint32_t pages);
void allocation_note_unmapped(struct allocation *allocation, uint32_t pages);

/* Its pages count from the start of their part. */
struct place allocation_place(const struct allocation *allocation, uint32_t first, uint32_t end);

/* How many live allocations of this size and device count against the pool's. */
uint64_t allocation_predicted_count(const struct device *device, size_t size);
void part_set_predicted(const struct device *device, struct part *part, bool predicted);
/* For all its parts. */
void allocation_end_predictions(struct allocation *allocation);

void allocation_set_wanted(struct allocation *allocation, bool wanted);
/* Has the worker bring its offers up to date. */
void allocation_note_offers_due(struct allocation *allocation);

/* Makes it predicted, if the pool has any. */
void part_expect(const struct device *device, struct part *part, struct predict_reply pool);
void allocation_expect(struct allocation *allocation, struct predict_reply pool);

/* The same for the parts of these pages, whose bytes a neighbour is about to put into the pool. */
void allocation_expect_neighbours(struct pages pages);
