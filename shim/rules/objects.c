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
    uint64_t expected = pack(object);
    atomic_compare_exchange_strong(&table.entries[object.offset / OBJECT_GRANULE], &expected,
                                   expected & ~OBJECT_MARK);
}
