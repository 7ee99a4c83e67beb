/* Which processes with the preload use a GPU. Each holds a byte of the lock file from before its
 * context exists, which is long before it has a row in the ledger. */
#pragma once

#include "shim/arbiter/lock.h"
#include "shim/arbiter/protocol.h"

/* Takes a new byte in place of the one that it had. Does nothing if there is no such pool. */
void presence_announce(struct lock *lock, const char *path, struct gpu_id gpu,
                       struct digest client);

/* A number for each announcement that stands. Returns how many it has filled in. */
size_t presence_list(int lock_file, struct gpu_id gpu, uint32_t *numbers, size_t capacity);
bool presence_is_of(uint32_t number, struct digest client);
