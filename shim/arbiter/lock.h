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
#include "shim/base/descriptor.h"
#include "shim/base/digest.h"

#define LOCK_KEEPER INT64_C(0)
#define LOCK_ROW(index) (INT64_C(16) + (index))

/* All zero means not held. */
struct lock {
    void *mapping;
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

/* Takes the first free byte from *byte up to `last`, and leaves it in *byte. Never waits. */
enum lock_outcome lock_take_any(struct lock *lock, const struct directory *directory, int64_t *byte,
                                int64_t last, struct failure *failure);

enum lock_outcome lock_take(struct lock *lock, const struct directory *directory, int64_t byte,
                            struct failure *failure);

void lock_release(struct lock *lock);

/* Whether the lock is held, and in the file that has the lock file's name now. */
bool lock_is_current(const struct lock *lock, const struct directory *directory);

/* Whether anybody, this process included, holds that byte of the open lock file. */
bool lock_is_busy(int lock_file, int64_t byte);

/* The same for any of `count` bytes. */
bool lock_any_is_busy(int lock_file, int64_t first, int64_t count);

/* The first from `first` on that is held, or `end` if there is none before that. */
int64_t lock_first_busy(int lock_file, int64_t first, int64_t end);
