/* What the kernel says of this process's host memory. Nothing here touches that memory. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "shim/base/common.h"

/* How much more the host can give it: the least of the kernel's estimate and of what the limits of
 * its cgroups leave. 0 if unknown. */
uint64_t available_host_bytes(void);

/* The second of those, or UINT64_MAX. `groups` is the text of /proc/self/cgroup, and is changed.
 * `root` is where the hierarchies are mounted. */
uint64_t available_in_cgroups(const char *root, char *groups);

struct mapping {
    uintptr_t start, end;
    uint64_t offset; /* of `start` in the file */
    dev_t device;
    ino_t inode;
    bool readable, writable, shared;
    char path[PATH_MAX];
};

/* The mapping of a file that holds this address. Fails for other memory. */
bool mapping_find(const void *address, struct mapping *mapping);

/* The same from the text of /proc/self/maps, which is all that kernels before 6.11 offer. */
bool mapping_find_slowly(const void *address, struct mapping *mapping);

/* Whether this part of a private mapping has no page that the process has changed. */
bool mapping_is_pristine(const void *bytes, size_t size);

/* Whether it is shared or pinned memory, which the kernel lists as a file too. */
bool mapping_is_memory(const struct mapping *mapping);
