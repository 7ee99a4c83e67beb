#include "shim/base/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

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

#define MAPS "/proc/self/maps"

/* PROCMAP_QUERY, which older headers lack. */
struct query {
    uint64_t size, options, address;
    uint64_t start, end, rights, page_size, offset, inode;
    uint32_t major, minor, path_size, build_id_size;
    uint64_t path, build_id;
};

#define QUERY_MAPPING _IOWR('f', 17, struct query)
#define QUERY_READABLE 0x01
#define QUERY_WRITABLE 0x02
#define QUERY_SHARED 0x08
#define QUERY_FILES_ONLY 0x20

/* The bits of an entry of /proc/self/pagemap. */
#define ENTRY_PRESENT (UINT64_C(1) << 63)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_OF_FILE (UINT64_C(1) << 61)

/* "start-end rwxs offset major:minor inode path". Stops after `end` unless it holds `address`. */
static bool parse_line(char *line, uintptr_t address, struct mapping *mapping) {
    char *next = line;
    mapping->start = strtoull(next, &next, 16);
    mapping->end = *next == '-' ? strtoull(next + 1, &next, 16) : 0;
    if (address < mapping->start || address >= mapping->end || strlen(next) < sizeof " rwxs")
        return false;
    mapping->readable = next[1] == 'r';
    mapping->writable = next[2] == 'w';
    mapping->shared = next[4] == 's';
    mapping->offset = strtoull(next + 5, &next, 16);
    const unsigned major_number = (unsigned)strtoul(next, &next, 16);
    if (*next != ':')
        return false;
    mapping->device = makedev(major_number, (unsigned)strtoul(next + 1, &next, 16));
    mapping->inode = strtoull(next, &next, 10);
    next += strspn(next, " ");
    next[strcspn(next, "\n")] = '\0';
    return mapping->inode &&
           (size_t)snprintf(mapping->path, sizeof mapping->path, "%s", next) < sizeof mapping->path;
}

bool mapping_find_slowly(const void *address, struct mapping *mapping) {
    FILE *maps = fopen(MAPS, "re");
    if (!maps)
        return false;
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    mapping->end = 0;
    while (mapping->end <= (uintptr_t)address && getline(&line, &capacity, maps) > 0)
        found = parse_line(line, (uintptr_t)address, mapping);
    free(line);
    fclose(maps);
    return found;
}

bool mapping_find(const void *address, struct mapping *mapping) {
    const int maps = open(MAPS, O_RDONLY | O_CLOEXEC);
    if (maps < 0)
        return false;
    mapping->path[0] = '\0';
    struct query query = {.size = sizeof query,
                          .options = QUERY_FILES_ONLY,
                          .address = (uintptr_t)address,
                          .path_size = sizeof mapping->path,
                          .path = (uintptr_t)mapping->path};
    const int error = ioctl(maps, QUERY_MAPPING, &query) == 0 ? 0 : errno;
    close(maps);
    if (error)
        return error != ENOENT && mapping_find_slowly(address, mapping);
    mapping->start = query.start;
    mapping->end = query.end;
    mapping->offset = query.offset;
    mapping->device = makedev(query.major, query.minor);
    mapping->inode = query.inode;
    mapping->readable = query.rights & QUERY_READABLE;
    mapping->writable = query.rights & QUERY_WRITABLE;
    mapping->shared = query.rights & QUERY_SHARED;
    return true;
}

/* A changed page is an anonymous copy, in memory or in swap. One that is in neither is the file's.
 */
static bool are_the_files(const uint64_t *entries, size_t count) {
    bool changed = false;
    for (size_t i = 0; i < count; i++)
        changed |= (entries[i] & ENTRY_SWAPPED) ||
                   (entries[i] & (ENTRY_PRESENT | ENTRY_OF_FILE)) == ENTRY_PRESENT;
    return !changed;
}

bool mapping_is_pristine(const void *bytes, size_t size) {
    const int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (pagemap < 0)
        return false;
    const size_t page_size = (size_t)getpagesize();
    const size_t end = howmany((uintptr_t)bytes + size, page_size);
    uint64_t entries[2048];
    bool pristine = true;
    for (size_t page = (uintptr_t)bytes / page_size; pristine && page < end;
         page += LENGTH(entries)) {
        const size_t count = MIN(end - page, LENGTH(entries));
        pristine = pread(pagemap, entries, count * sizeof *entries,
                         (off_t)(page * sizeof *entries)) == (ssize_t)(count * sizeof *entries) &&
                   are_the_files(entries, count);
    }
    close(pagemap);
    return pristine;
}

bool mapping_is_memory(const struct mapping *mapping) {
    return (mapping->shared && mapping->writable) || strstr(mapping->path, " (deleted)") ||
           strncmp(mapping->path, "/dev/", strlen("/dev/")) == 0;
}
