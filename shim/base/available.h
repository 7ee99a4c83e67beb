/* How much memory the host can still give this process. */
#pragma once

#include "shim/base/common.h"

/* The least of the kernel's estimate and of what the limits of its cgroups leave. 0 if unknown. */
uint64_t available_host_bytes(void);

/* The second of those, or UINT64_MAX. `groups` is the text of /proc/self/cgroup, and is changed.
 * `root` is where the hierarchies are mounted. */
uint64_t available_in_cgroups(const char *root, char *groups);
