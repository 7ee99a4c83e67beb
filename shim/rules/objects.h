/* The live objects in a range of addresses. An object is a block that the program's own allocator
 * has cut out of an allocation, such as a PyTorch tensor.
 *
 * Nothing here takes a lock or allocates. No object is smaller than a granule, so at most one
 * starts in each. A granule has one word for that object, and one bit that says whether there is
 * one, so that a search for the object around an address covers 64 MiB in a step. Offsets count
 * from the start of the range. */
#pragma once

#include "shim/rules/bitmap.h"

/* PyTorch keeps smaller tensors in blocks of their own, in which we know no bounds. */
#define OBJECT_GRANULE MIB
#define SMALL_TENSOR_BLOCK (2 * MIB)

/* What has been noted of an object since it was made. */
enum object_note {
    OBJECT_SEEN = 1,    /* by a survey */
    OBJECT_READ = 2,    /* by a trusted reader */
    OBJECT_TOUCHED = 4, /* by something that may write */
    OBJECT_NOTES = 7,
};

/* An entry is size, notes, mark and offset in the granule, from the top down. */
#define OBJECT_MARK OBJECT_GRANULE
#define OBJECT_NOTE_UNIT (2 * OBJECT_MARK)
#define OBJECT_SIZE_UNIT ((OBJECT_NOTES + 1) * OBJECT_NOTE_UNIT)

struct object_table {
    _Atomic uint64_t *entries;
    bitmap_word *starts;
};

/* A size of 0 means none. */
struct object {
    uint64_t offset, size;
    bool on_weights; /* it was made on top of a freed object's weights, which are still there */
    uint8_t notes;
};

static inline uint64_t object_pack(struct object object) {
    return object.size * OBJECT_SIZE_UNIT + (object.on_weights ? OBJECT_MARK : 0) +
           object.offset % OBJECT_GRANULE;
}

/* The zeroed bytes that a table over `range` bytes needs, and that table. */
static inline size_t objects_storage(uint64_t range) {
    const size_t granules = howmany(range, OBJECT_GRANULE);
    return (granules + howmany(granules, BITMAP_BITS)) * sizeof(uint64_t);
}

static inline struct object_table objects_in(void *storage, uint64_t range) {
    _Atomic uint64_t *words = storage;
    return (struct object_table){words, words + howmany(range, OBJECT_GRANULE)};
}

/* The object must overlap no live one, and be from a granule to under 1 TiB in size. */
static inline void objects_add(struct object_table table, struct object object) {
    const size_t granule = object.offset / OBJECT_GRANULE;
    atomic_store_explicit(&table.entries[granule], object_pack(object), memory_order_release);
    bitmap_put(table.starts, granule, true);
}

/* Removes the object that starts in this offset's granule, if there is one. */
static inline void objects_remove(struct object_table table, uint64_t offset) {
    bitmap_put(table.starts, offset / OBJECT_GRANULE, false);
}

/* The last object that starts from `floor` up to `offset`, which it need not reach. */
__attribute__((always_inline)) static inline struct object
objects_last(struct object_table table, uint64_t floor, uint64_t offset) {
    const size_t first = floor / OBJECT_GRANULE;
    /* The object of the offset's own granule may start after it. */
    for (size_t end = offset / OBJECT_GRANULE + 1; end > first;) {
        end = bitmap_last(table.starts, first, end - 1);
        if (end == NO_BIT)
            break;
        const uint64_t entry = table.entries[end];
        const uint64_t start = end * OBJECT_GRANULE + entry % OBJECT_GRANULE;
        if (LIKELY(start >= floor && start <= offset))
            return (struct object){start, entry / OBJECT_SIZE_UNIT, entry & OBJECT_MARK,
                                   entry / OBJECT_NOTE_UNIT & OBJECT_NOTES};
    }
    return (struct object){0};
}

/* The object that holds `offset`. It starts at `floor` or above. */
__attribute__((always_inline)) static inline struct object
objects_find(struct object_table table, uint64_t floor, uint64_t offset) {
    const struct object object = objects_last(table, floor, offset);
    return offset - object.offset < object.size ? object : (struct object){0};
}

/* Clears `on_weights`, unless another thread has replaced the object. */
static inline void objects_clear_mark(struct object_table table, struct object object) {
    _Atomic uint64_t *entry = &table.entries[object.offset / OBJECT_GRANULE];
    for (uint64_t expected = *entry;
         (expected & ~(OBJECT_NOTES * OBJECT_NOTE_UNIT)) == object_pack(object) &&
         !atomic_compare_exchange_weak(entry, &expected, expected & ~OBJECT_MARK);) {
    }
}

static inline void objects_note(struct object_table table, struct object object,
                                enum object_note note) {
    if (!(object.notes & note))
        atomic_fetch_or(&table.entries[object.offset / OBJECT_GRANULE], note * OBJECT_NOTE_UNIT);
}

/* Returns its notes, and clears all but OBJECT_SEEN. An object of size 0 has none. */
static inline unsigned objects_take_notes(struct object_table table, struct object object) {
    const uint64_t heard = (OBJECT_READ | OBJECT_TOUCHED) * OBJECT_NOTE_UNIT;
    if (!object.size)
        return 0;
    return atomic_fetch_and(&table.entries[object.offset / OBJECT_GRANULE], ~heard) /
               OBJECT_NOTE_UNIT &
           OBJECT_NOTES;
}
