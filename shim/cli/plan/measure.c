#include "shim/cli/plan/measure.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/cli/cli.h"
#include "shim/cli/plan/headers.h"

#define INDEX_NAME "model.safetensors.index.json"
#define PART_FORMAT "-%05" PRIu64 "-of-%05" PRIu64 ".gguf"
#define PART_SUFFIX_LENGTH (sizeof "-00001-of-00002.gguf" - 1)
#define MAX_PARTS 99999

struct mapped_file {
    void *bytes;
    size_t size;
};

static bool has_ending(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) &&
           strcasecmp(text + strlen(text) - strlen(ending), ending) == 0;
}

static bool blame(const char *path, const struct failure *cause, struct failure *failure) {
    return fail(failure, "%s: %s", path, cause->text);
}

/* Opened without blocking, since the path may be a pipe. */
static bool map_file(const char *path, struct mapped_file *file, struct failure *failure) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail(failure, "%s: %m", path);
    struct stat status;
    bool mapped = false;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size) {
        fail(failure, "%s: it is empty, or not a regular file", path);
    } else {
        file->size = (size_t)status.st_size;
        file->bytes = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        mapped = file->bytes != MAP_FAILED || fail(failure, "%s: %m", path);
    }
    close(descriptor);
    return mapped;
}

/* A safetensors file does not say that it is a part. */
static bool add_file(const char *path, uint64_t *total, uint64_t *part_count,
                     struct failure *failure) {
    struct mapped_file file = {0};
    if (!map_file(path, &file, failure))
        return false;
    struct gguf_summary summary = {.part_count = 1};
    struct failure cause;
    bool valid = gguf_has_magic(file.bytes, file.size)
                     ? gguf_summarize(file.bytes, file.size, &summary, &cause)
                     : safetensors_measure(file.bytes, file.size, &summary.tensor_bytes, &cause);
    munmap(file.bytes, file.size);
    *total += summary.tensor_bytes;
    if (part_count)
        *part_count = summary.part_count;
    return valid || blame(path, &cause, failure);
}

static bool add_parts(const char *path, uint64_t count, uint64_t *total, struct failure *failure) {
    char ending[48], part[PATH_MAX];
    snprintf(ending, sizeof ending, "-of-%05" PRIu64 ".gguf", count);
    if (count > MAX_PARTS || strlen(path) < PART_SUFFIX_LENGTH || !has_ending(path, ending))
        return fail(failure, "%s: it is one of %" PRIu64 " parts, but not named NAME" PART_FORMAT,
                    path, count, UINT64_C(1), count);
    for (uint64_t number = 1; number <= count; number++) {
        snprintf(part, sizeof part, "%.*s" PART_FORMAT, (int)(strlen(path) - PART_SUFFIX_LENGTH),
                 path, number, count);
        if (!add_file(part, total, NULL, failure))
            return false;
    }
    return true;
}

/* `names` is a set: an object whose values mean nothing. */
static bool list_indexed_files(const char *index_path, json_t *names, struct failure *failure) {
    struct mapped_file file = {0};
    if (!map_file(index_path, &file, failure))
        return false;
    json_t *index = json_loadb(file.bytes, file.size, 0, NULL);
    munmap(file.bytes, file.size);
    json_t *map = json_object_get(index, "weight_map");
    for (void *entry = json_object_iter(map); entry; entry = json_object_iter_next(map, entry))
        json_object_set_new(names, json_string_value(json_object_iter_value(entry)), json_null());
    json_decref(index);
    return json_object_size(names) || fail(failure, "%s: it has no valid weight_map", index_path);
}

/* The TOTAL of NAME-NUMBER-of-TOTAL.safetensors, or 0. */
static uint64_t shard_count(const char *name) {
    const char *dash = strrchr(name, '-');
    char *end = NULL;
    const uint64_t count = dash && dash - name > 3 && strncmp(dash - 3, "-of", 3) == 0
                               ? strtoull(dash + 1, &end, 10)
                               : 0;
    return count && strcasecmp(end, ".safetensors") == 0 ? count : 0;
}

/* Some models number their shards from 0, so only the rest of the names is compared. */
static bool is_sibling(const char *shard, const char *name) {
    const char *ending = strrchr(shard, '-') - strlen("-of"), *number = ending;
    while (number > shard && isdigit((unsigned char)number[-1]))
        number--;
    const size_t stem = (size_t)(number - shard);
    return strncmp(shard, name, stem) == 0 &&
           strcmp(name + stem + strspn(name + stem, "0123456789"), ending) == 0;
}

/* A download fetches the index last. */
static bool has_all_shards(const char *path, json_t *names, struct failure *failure) {
    for (void *one = json_object_iter(names); one; one = json_object_iter_next(names, one)) {
        const char *name = json_object_iter_key(one);
        const uint64_t count = shard_count(name);
        uint64_t found = 0;
        for (void *other = json_object_iter(names); other && found < count;
             other = json_object_iter_next(names, other))
            found += is_sibling(name, json_object_iter_key(other));
        if (found < count)
            return fail(failure, "%s/%s: only %" PRIu64 " of its %" PRIu64 " parts are there", path,
                        name, found, count);
    }
    return true;
}

/* Hidden files are left out: macOS puts a "._" twin beside each file that it copies. */
static bool list_files(const char *path, const char *shard, json_t *names,
                       struct failure *failure) {
    DIR *folder = opendir(path);
    if (!folder)
        return fail(failure, "%s: %m", path);
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        if (shard ? is_sibling(shard, entry->d_name)
                  : entry->d_name[0] != '.' && has_ending(entry->d_name, ".safetensors"))
            json_object_set_new_nocheck(names, entry->d_name, json_null());
    closedir(folder);
    return json_object_size(names) ? has_all_shards(path, names, failure)
                                   : fail(failure, "%s: it holds no .safetensors file", path);
}

/* The index decides, since a folder may hold the same weights a second time in one file. With
 * `shard`, only that file and its siblings count. */
static bool add_folder(const char *path, const char *shard, uint64_t *total,
                       struct failure *failure) {
    char file[2 * PATH_MAX];
    snprintf(file, sizeof file, "%s/" INDEX_NAME, path);
    json_t *names = json_object();
    bool valid = !shard && access(file, F_OK) == 0 ? list_indexed_files(file, names, failure)
                                                   : list_files(path, shard, names, failure);
    for (void *name = json_object_iter(names); valid && name;
         name = json_object_iter_next(names, name)) {
        snprintf(file, sizeof file, "%s/%s", path, json_object_iter_key(name));
        valid = add_file(file, total, NULL, failure);
    }
    json_decref(names);
    return valid;
}

bool measure_weights(const char *path, uint64_t *bytes, struct failure *failure) {
    struct stat status;
    *bytes = 0;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return add_folder(path, NULL, bytes, failure);
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (shard_count(name)) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s", path);
        return add_folder(dirname(folder), name, bytes, failure);
    }
    uint64_t part_count = 1;
    if (!add_file(path, bytes, &part_count, failure))
        return false;
    if (part_count <= 1)
        return true;
    *bytes = 0;
    return add_parts(path, part_count, bytes, failure);
}
