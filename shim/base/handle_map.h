/* From the driver's handles to our records. A look-up takes no lock, and changes need the memory
 * lock. uthash cannot be read while it is written, and every launch looks here. */
#pragma once

#include "shim/base/common.h"

struct handle_entry {
    const void *_Atomic key;
    void *_Atomic value;
};

/* Open addressing, at most half full. */
struct handle_table {
    size_t mask;
    struct handle_table *outgrown; /* kept, because a reader may still be in it */
    struct handle_entry entries[];
};

/* All zero is an empty map. */
struct handle_map {
    struct handle_table *_Atomic table;
    _Atomic unsigned version; /* odd while entries move */
    size_t keys;
};

static inline size_t handle_hash(const void *key) {
    return (uintptr_t)key * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

/* Without the lock it may miss a key that is there. It never gives another key's value. */
static inline void *handle_map_get(struct handle_map *map, const void *key) {
    const unsigned version = atomic_load_explicit(&map->version, memory_order_acquire);
    struct handle_table *table = atomic_load_explicit(&map->table, memory_order_acquire);
    if (UNLIKELY(!table || version % 2))
        return NULL;
    for (size_t index = handle_hash(key);; index++) {
        struct handle_entry *entry = &table->entries[index & table->mask];
        const void *found = atomic_load_explicit(&entry->key, memory_order_acquire);
        if (LIKELY(found == key)) {
            void *value = atomic_load_explicit(&entry->value, memory_order_acquire);
            return atomic_load_explicit(&map->version, memory_order_acquire) == version ? value
                                                                                        : NULL;
        }
        if (!found)
            return NULL;
    }
}

/* A NULL value removes the key, which cannot fail. */
bool handle_map_set(struct handle_map *map, const void *key, void *value);

void handle_map_clear(struct handle_map *map);
