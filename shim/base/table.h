/* A hash table that remembers the order of insertion: uthash, behind functions. */
#pragma once

/* Without this, uthash exits when malloc fails. */
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "shim/base/common.h"

/* An item is a struct that starts with this, and whose key, without padding, follows at once. */
struct table_node {
    UT_hash_handle hh;
};

/* All zero means empty. */
struct table {
    struct table_node *head;
};

void *table_find(const struct table *table, const void *key, size_t key_size);

/* Finds the item with this key, or adds one that is otherwise zero. NULL if memory runs out. */
void *table_obtain(struct table *table, const void *key, size_t key_size, size_t item_size);

/* Removes the item and frees it. */
void table_delete(struct table *table, void *item);

/* Oldest first. Each returns NULL at the end. */
void *table_first(const struct table *table);
void *table_next(const void *item);

size_t table_count(const struct table *table);

/* Frees every item. */
void table_clear(struct table *table);
