#include "shim/base/available.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shim/base/descriptor.h"

struct hierarchy {
    const char *marker, *mount; /* in /proc/self/cgroup, and under the root */
    const char *limit, *used, *reclaimable;
};

/* The number after `key` in a file. */
static bool read_number(const char *folder, const char *name, const char *key, uint64_t *number) {
    char path[2 * PATH_MAX], text[4096], *end = NULL;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    const char *found = descriptor_read_file(path, text, sizeof text) ? strstr(text, key) : NULL;
    if (!found)
        return false;
    *number = strtoull(found + strlen(key), &end, 10);
    return end != found + strlen(key);
}

static uint64_t left_in(const struct hierarchy *hierarchy, const char *folder) {
    uint64_t limit = 0, used = 0, reclaimable = 0;
    if (!read_number(folder, hierarchy->limit, "", &limit))
        return UINT64_MAX;
    read_number(folder, hierarchy->used, "", &used);
    read_number(folder, "memory.stat", hierarchy->reclaimable, &reclaimable);
    return excess(limit, excess(used, reclaimable));
}

/* A parent's limit holds too. A container may see its own group at the mount point. */
static uint64_t left_up_to_root(const struct hierarchy *hierarchy, const char *root, char *group) {
    uint64_t least = UINT64_MAX;
    for (char *cut = group + strlen(group); cut; cut = strrchr(group, '/')) {
        char folder[PATH_MAX];
        *cut = '\0';
        snprintf(folder, sizeof folder, "%s%s%s", root, hierarchy->mount, group);
        least = MIN(least, left_in(hierarchy, folder));
    }
    return least;
}

uint64_t available_in_cgroups(const char *root, char *groups) {
    static const struct hierarchy hierarchies[] = {
        {"0::", "", "memory.max", "memory.current", "\ninactive_file "},
        {":memory:", "/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
         "\ntotal_inactive_file "}};
    uint64_t least = UINT64_MAX;
    for (char *line = NULL; (line = strsep(&groups, "\n"));)
        for (size_t i = 0; i < LENGTH(hierarchies); i++) {
            char *found = strstr(line, hierarchies[i].marker);
            if (!found)
                continue;
            const uint64_t left =
                left_up_to_root(&hierarchies[i], root, found + strlen(hierarchies[i].marker));
            least = MIN(least, left);
        }
    return least;
}

uint64_t available_host_bytes(void) {
    char groups[4096];
    uint64_t kib = 0;
    read_number("/proc", "meminfo", "MemAvailable:", &kib);
    descriptor_read_file("/proc/self/cgroup", groups, sizeof groups);
    const uint64_t in_cgroups = available_in_cgroups("/sys/fs/cgroup", groups);
    return MIN(kib * KIB, in_cgroups);
}
