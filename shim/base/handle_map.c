#include "shim/base/handle_map.h"

#define SMALLEST_TABLE 64

static struct handle_entry *place_of(struct handle_table *table, const void *key) {
    for (size_t index = handle_hash(key);; index++) {
        struct handle_entry *entry = &table->entries[index & table->mask];
        if (!entry->key || entry->key == key)
            return entry;
    }
}

static size_t move_live(struct handle_table *from, struct handle_table *to) {
    size_t count = 0;
    for (size_t i = 0; from && i <= from->mask; i++) {
        void *value = from->entries[i].value;
        count += value != NULL;
        if (value && to) {
            struct handle_entry *entry = place_of(to, from->entries[i].key);
            entry->value = value;
            entry->key = from->entries[i].key;
        }
    }
    return count;
}

static void wipe(struct handle_table *table) {
    for (size_t i = 0; table && i <= table->mask; i++) {
        table->entries[i].key = NULL;
        table->entries[i].value = NULL;
    }
}

/* Drops removed keys. That is done in place unless the table has to grow, so that a program which
 * makes and destroys handles for ever does not leave tables behind for ever. */
static bool rebuild(struct handle_map *map) {
    struct handle_table *old = map->table;
    const size_t live = move_live(old, NULL);
    const bool grows = !old || 4 * live > old->mask;
    const size_t size = !old ? SMALLEST_TABLE : (old->mask + 1) << grows;
    struct handle_table *fresh = calloc(1, sizeof *fresh + size * sizeof *fresh->entries);
    if (!fresh)
        return false;
    fresh->mask = size - 1;
    map->keys = move_live(old, fresh);
    if (grows) {
        fresh->outgrown = old;
        map->table = fresh;
        return true;
    }
    map->version++;
    wipe(old);
    move_live(fresh, old);
    map->version++;
    free(fresh);
    return true;
}

bool handle_map_set(struct handle_map *map, const void *key, void *value) {
    struct handle_table *table = map->table;
    if (table && place_of(table, key)->key) {
        place_of(table, key)->value = value;
        return true;
    }
    if (!value)
        return true;
    if ((!table || 2 * map->keys > table->mask) && !rebuild(map))
        return false;
    struct handle_entry *entry = place_of(map->table, key);
    entry->value = value;
    entry->key = key;
    map->keys++;
    return true;
}

void handle_map_clear(struct handle_map *map) {
    map->version++;
    wipe(map->table);
    map->keys = 0;
    map->version++;
}
