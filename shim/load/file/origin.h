/* Names the part of a file that some host memory shows, in a way that changes with its bytes. */
#pragma once

#include "shim/base/digest.h"
#include "shim/base/log.h"
#include "shim/base/proc.h"

struct origin {
    struct digest file; /* of its device, inode, size, mtime and ctime */
    uint64_t offset;
};

/* Fails if the bytes cannot be trusted to be the file's. `mapping` is set as well. */
bool origin_find(const void *bytes, size_t size, struct origin *origin, struct mapping *mapping,
                 struct failure *failure);

/* Makes sure that any later write to the file changes its origin. It may wait for the disk. */
bool origin_arm(struct origin origin, const struct mapping *mapping);
