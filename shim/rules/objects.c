#include "shim/rules/objects.h"

/* An entry is size, mark and offset in the granule, from the top down. */
#define MARK OBJECT_GRANULE
#define SIZE_UNIT (2 * MARK)

static uint64_t pack(struct object object) {
    return object.size * SIZE_UNIT + (object.on_weights ? MARK : 0) +
           object.offset % OBJECT_GRANULE;
}

static struct object unpack(size_t granule, uint64_t entry) {
    return (struct object){granule * OBJECT_GRANULE + entry % OBJECT_GRANULE, entry / SIZE_UNIT,
                           entry & MARK};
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

struct object objects_last(struct object_table table, uint64_t floor, uint64_t offset) {
    const size_t first = floor / OBJECT_GRANULE;
    /* The object of the offset's own granule may start after it. */
    for (size_t end = offset / OBJECT_GRANULE + 1; end > first;) {
        end = bitmap_last(table.starts, first, end - 1);
        if (end == NO_BIT)
            break;
        const struct object object = unpack(end, table.entries[end]);
        if (object.offset >= floor && object.offset <= offset)
            return object;
    }
    return (struct object){0};
}

struct object objects_find(struct object_table table, uint64_t floor, uint64_t offset) {
    const struct object object = objects_last(table, floor, offset);
    return offset - object.offset < object.size ? object : (struct object){0};
}

void objects_clear_mark(struct object_table table, struct object object) {
    uint64_t expected = pack(object);
    atomic_compare_exchange_strong(&table.entries[object.offset / OBJECT_GRANULE], &expected,
                                   expected & ~MARK);
}
