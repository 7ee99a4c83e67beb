/* Locks on single bytes of the lock file, whose contents mean nothing.
 *
 * Each is an open-file-description lock that a mapping keeps alive. So the kernel releases it when
 * the process dies, a program that closes every descriptor does not, and a forked child, which does
 * not get the mapping, never holds it.
 *
 * A stacked file system such as overlayfs maps the file beneath, which keeps no lock. There the
 * descriptor stays open as well, and a forked child closes it. */
#pragma once

#include "shim/arbiter/directory.h"
#include "shim/arbiter/protocol.h"
#include "shim/base/descriptor.h"

#define LOCK_KEEPER INT64_C(0)
#define LOCK_ROW(index) (INT64_C(16) + (index))

/* All zero means not held. */
struct lock {
    void *mapping;
    int64_t byte;
    dev_t device;
    ino_t inode;
    struct kept_descriptor *file; /* where the mapping is not enough */
};

enum lock_outcome {
    LOCK_TAKEN,
    LOCK_BUSY,
    LOCK_FAILED
};

/* The byte for a named lock, beyond the fixed ones above. */
int64_t lock_byte(struct digest name);

/* Takes the first free one of `count` bytes, and only then gives up the one that it had. Never
 * waits. */
enum lock_outcome lock_take(struct lock *lock, const struct directory *directory, int64_t first,
                            int64_t count, struct failure *failure);

/* The same, unless the lock is current. So one in a file that was replaced is kept until there is
 * one in the new file. */
enum lock_outcome lock_hold(struct lock *lock, const struct directory *directory, int64_t first,
                            int64_t count, struct failure *failure);

void lock_release(struct lock *lock);

/* Whether the lock is held, and in the file that has the lock file's name now. */
bool lock_is_current(const struct lock *lock, const struct directory *directory);

/* Whether anybody, this process included, holds one of these bytes of the open lock file. */
bool lock_is_busy(int lock_file, int64_t first, int64_t count);
/* The same for the lock file of the pool at `path`. */
bool lock_is_busy_in(const char *path, int64_t first, int64_t count);

/* Presence tells which processes with the preload use a GPU. Each holds a byte from before its
 * context exists, which is long before it has a row in the ledger. */

/* Takes a new byte in place of the one that it had. Does nothing if there is no such pool. */
void presence_announce(struct lock *lock, const char *path, struct gpu_id gpu,
                       struct digest client);

/* A number for each announcement that stands. Returns how many it has filled in. */
size_t presence_list(int lock_file, struct gpu_id gpu, uint32_t *numbers, size_t capacity);
bool presence_is_of(uint32_t number, struct digest client);
