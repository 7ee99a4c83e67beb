#include "shim/base/table.h"

void *table_find(const struct table *table, const void *key, size_t key_size) {
    struct table_node *node = NULL;
    HASH_FIND(hh, table->head, key, key_size, node);
    return node;
}

void *table_obtain(struct table *table, const void *key, size_t key_size, size_t item_size) {
    struct table_node *node = table_find(table, key, key_size);
    if (node)
        return node;
    node = calloc(1, item_size);
    if (!node)
        return NULL;
    memcpy(node + 1, key, key_size);
    HASH_ADD_KEYPTR(hh, table->head, node + 1, key_size, node);
    if (node->hh.tbl)
        return node;
    free(node);
    return NULL;
}

void table_delete(struct table *table, void *item) {
    struct table_node *node = item;
    HASH_DELETE(hh, table->head, node);
    free(node);
}

void *table_first(const struct table *table) {
    return table->head;
}

void *table_next(const void *item) {
    return ((const struct table_node *)item)->hh.next;
}

size_t table_count(const struct table *table) {
    return HASH_COUNT(table->head);
}

void table_clear(struct table *table) {
    struct table_node *node = table->head;
    HASH_CLEAR(hh, table->head);
    while (node) {
        struct table_node *next = node->hh.next;
        free(node);
        node = next;
    }
}

bool array_make_room(void *array, size_t count, size_t *capacity, size_t item_size) {
    if (count < *capacity)
        return true;
    void *items = *(void **)array;
    const size_t grown = count ? 2 * count : 16;
    if (!(items = realloc(items, grown * item_size)))
        return false;
    *(void **)array = items;
    *capacity = grown;
    return true;
}
