/* uthash, made fit for a library: without this setting it exits when malloc fails. */
#ifndef WEIGHTPOOL_BASE_HASH_TABLE_H
#define WEIGHTPOOL_BASE_HASH_TABLE_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* Whether the last HASH_ADD of this item found the memory that it needed. */
#define HASH_WAS_ADDED(item) ((item)->hh.tbl != NULL)

#endif
