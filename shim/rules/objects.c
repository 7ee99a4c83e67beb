#include "shim/rules/objects.h"

static uint64_t pack(struct object object) {
    return object.size * OBJECT_SIZE_UNIT + (object.on_weights ? OBJECT_MARK : 0) +
           object.offset % OBJECT_GRANULE;
}

size_t objects_storage(uint64_t range) {
    const size_t granules = howmany(range, OBJECT_GRANULE);
    return (granules + howmany(granules, BITMAP_BITS)) * sizeof(uint64_t);
}

struct object_table objects_in(void *storage, uint64_t range) {
    _Atomic uint64_t *words = storage;
    return (struct object_table){words, words + howmany(range, OBJECT_GRANULE)};
}

void objects_add(struct object_table table, struct object object) {
    const size_t granule = object.offset / OBJECT_GRANULE;
    atomic_store_explicit(&table.entries[granule], pack(object), memory_order_release);
    bitmap_put(table.starts, granule, true);
}

void objects_remove(struct object_table table, uint64_t offset) {
    bitmap_put(table.starts, offset / OBJECT_GRANULE, false);
}

void objects_clear_mark(struct object_table table, struct object object) {
    _Atomic uint64_t *entry = &table.entries[object.offset / OBJECT_GRANULE];
    for (uint64_t expected = *entry;
         (expected & ~(OBJECT_NOTES * OBJECT_NOTE_UNIT)) == pack(object) &&
         !atomic_compare_exchange_weak(entry, &expected, expected & ~OBJECT_MARK);) {
    }
}

void objects_note(struct object_table table, struct object object, enum object_note note) {
    if (!(object.notes & note))
        atomic_fetch_or(&table.entries[object.offset / OBJECT_GRANULE], note * OBJECT_NOTE_UNIT);
}

unsigned objects_take_notes(struct object_table table, struct object object) {
    const uint64_t heard = (OBJECT_READ | OBJECT_TOUCHED) * OBJECT_NOTE_UNIT;
    if (!object.size)
        return 0;
    return atomic_fetch_and(&table.entries[object.offset / OBJECT_GRANULE], ~heard) /
               OBJECT_NOTE_UNIT &
           OBJECT_NOTES;
}
