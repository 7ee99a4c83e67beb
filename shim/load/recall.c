#include "shim/load/recall.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "shim/base/proc.h"
#include "shim/client/requests.h"
#include "shim/rules/thresholds.h"

#define BATCH (MAX_ITEMS / 4)

/* No mapping of ours is older, even in a forked child. */
static time_t program_start;

__attribute__((constructor)) static void note_program_start(void) {
    program_start = time(NULL);
}

/* tmpfs does not date writes through mappings, a network's times are cached, and two read-only
 * images can have the same numbers for different bytes. */
static bool dates_every_write(uint32_t file_system) {
    return file_system == EXT4_SUPER_MAGIC || file_system == XFS_SUPER_MAGIC ||
           file_system == BTRFS_SUPER_MAGIC || file_system == F2FS_SUPER_MAGIC ||
           file_system == OVERLAYFS_SUPER_MAGIC;
}

/* These two give a mapping the device of the whole file system, and stat() that of a part. */
static bool is_mapped_file(const struct stat *status, uint32_t file_system,
                           const struct mapping *mapping) {
    return S_ISREG(status->st_mode) && status->st_ino == mapping->inode &&
           (status->st_dev == mapping->device || file_system == BTRFS_SUPER_MAGIC ||
            file_system == OVERLAYFS_SUPER_MAGIC);
}

static struct digest identity_of(const struct stat *status) {
    const uint64_t identity[] = {status->st_dev,
                                 status->st_ino,
                                 (uint64_t)status->st_size,
                                 (uint64_t)status->st_mtim.tv_sec,
                                 (uint64_t)status->st_mtim.tv_nsec,
                                 (uint64_t)status->st_ctim.tv_sec,
                                 (uint64_t)status->st_ctim.tv_nsec};
    return digest_bytes(identity, sizeof identity, 0);
}

static bool check_file(const struct mapping *mapping, struct stat *status,
                       struct failure *failure) {
    struct statfs volume;
    if (stat(mapping->path, status) != 0 || statfs(mapping->path, &volume) != 0 ||
        !is_mapped_file(status, (uint32_t)volume.f_type, mapping))
        return fail(failure, "its file was deleted or replaced, or is not a regular one");
    /* Whole seconds are the mark of an image, which may lie under an overlay. */
    if (!dates_every_write((uint32_t)volume.f_type) || !status->st_ctim.tv_nsec)
        return fail(failure, "its file system may not date every write");
    /* On an overlay the first write moves the file, and older mappings keep the old bytes. */
    const time_t since = volume.f_type == OVERLAYFS_SUPER_MAGIC ? program_start : time(NULL);
    return status->st_ctim.tv_sec < since - FILE_SECONDS_AT_REST ||
           fail(failure, "its file has just changed");
}

/* Fails if the bytes cannot be trusted to be the file's. `mapping` is set as well. */
static bool origin_find(const void *bytes, size_t size, struct origin *origin,
                        struct mapping *mapping, struct failure *failure) {
    if (!mapping_find(bytes, mapping) || !mapping->readable ||
        size > mapping->end - (uintptr_t)bytes)
        return fail(failure, "it is not in one mapping of a file");
    if (mapping->shared && mapping->writable)
        return fail(failure, "its mapping writes to the file");
    struct stat status;
    if (!check_file(mapping, &status, failure))
        return false;
    *origin = (struct origin){identity_of(&status),
                              mapping->offset + ((uintptr_t)bytes - mapping->start)};
    if (origin->offset + size > (uint64_t)status.st_size)
        return fail(failure, "it runs past the end of its file");
    if (!mapping->shared && !mapping_is_pristine(bytes, size))
        return fail(failure, "the process may have changed its copy of the file");
    return true;
}

/* Makes sure that any later write to the file changes its origin. Somebody's shared mapping dates
 * only the write that makes a page dirty. So all are cleaned, which may wait for the disk. */
static bool origin_arm(struct origin origin, const struct mapping *mapping) {
    static THREAD_LOCAL struct digest last_armed;
    if (digest_equal(origin.file, last_armed))
        return true;
    const int file = open(mapping->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (file < 0)
        return false;
    struct stat status;
    const bool armed = fstat(file, &status) == 0 &&
                       digest_equal(identity_of(&status), origin.file) && fdatasync(file) == 0;
    close(file);
    if (armed)
        last_armed = origin.file;
    return armed;
}

static struct digest range_of(struct origin origin, const struct hashing *hashing, size_t index) {
    const uint64_t range[] = {origin.file.low, origin.file.high,
                              origin.offset + index * hashing->page_size, hashing->page_size};
    return digest_bytes(range, sizeof range, hashing->seed);
}

/* `what` is a file, or the digest of the bytes. */
static struct digest name_of(struct piece piece, struct digest what, uint64_t offset) {
    const uint64_t parts[] = {what.low,   what.high,     offset,        piece.offset,
                              piece.size, piece.is_fill, piece.pattern, arena.page_size};
    return digest_bytes(parts, sizeof parts, client_seed());
}

static bool locate(const char *bytes, size_t size, struct origin *origin, struct mapping *mapping) {
    static _Atomic uint64_t last_said;
    struct failure failure;
    if (origin_find(bytes, size, origin, mapping, &failure))
        return true;
    const uint64_t said = digest_bytes(failure.text, strlen(failure.text), 0).low;
    if (atomic_exchange(&last_said, said) != said)
        log_debug("an upload is read in spite of WEIGHTPOOL_VERIFY=file: %s", failure.text);
    return false;
}

static bool still_comes_from(struct origin origin, const char *bytes, size_t size) {
    struct origin now = {0};
    struct mapping mapping;
    return locate(bytes, size, &now, &mapping) && digest_equal(now.file, origin.file) &&
           now.offset == origin.offset;
}

static bool is_worth_asking(const struct source *source) {
    return source->piece.size >= SMALLEST_RECALLED_PIECE;
}

/* The pieces travel with the first batch of pages. Returns whether all of it was known. */
static bool ask(struct origin origin, struct hashing *hashing, struct source ends[2]) {
    bool all_known = true;
    for (size_t first = 0; first == 0 || first < hashing->count; first += BATCH) {
        const size_t count = MIN(hashing->count - first, BATCH);
        struct digest digests[BATCH + 2];
        for (size_t i = 0; i < count; i++)
            digests[i] = range_of(origin, hashing, first + i);
        digests[count] = ends[0].name;
        digests[count + 1] = ends[1].name;
        if (!request_recall(digests, first ? count : count + 2))
            return false;
        for (size_t i = 0; i < count; i++) {
            hashing->facts[first + i].digest = digests[i];
            all_known &= digest_known(digests[i]);
        }
        for (size_t i = 0; i < 2 && first == 0; i++)
            if (is_worth_asking(&ends[i])) {
                ends[i].page = digests[count + i];
                all_known &= digest_known(ends[i].page);
            }
    }
    return all_known;
}

struct origin recall_facts(struct hashing *hashing, struct source ends[2]) {
    if (!settings.trust_files)
        return (struct origin){0};
    const char *start = hashing->count ? hashing->bytes : NULL;
    const char *stop = start ? start + hashing->count * hashing->page_size : NULL;
    for (const struct source *end = ends; end < ends + 2; end++)
        if (is_worth_asking(end)) {
            start = start ? MIN(start, end->bytes) : end->bytes;
            stop = MAX(stop, end->bytes + end->piece.size);
        }
    struct origin origin = {0};
    struct mapping mapping;
    if (!start || !locate(start, (size_t)(stop - start), &origin, &mapping))
        return (struct origin){0};
    for (struct source *end = ends; end < ends + 2; end++)
        if (is_worth_asking(end)) {
            end->origin =
                (struct origin){origin.file, origin.offset + (size_t)(end->bytes - start)};
            end->name = name_of(end->piece, origin.file, end->origin.offset);
        }
    if (hashing->count)
        origin.offset += (size_t)(hashing->bytes - start);
    if (ask(origin, hashing, ends))
        return (struct origin){0};
    if (client_is_connected() && origin_arm(origin, &mapping))
        return origin;
    ends[0].name = ends[1].name = ends[0].page = ends[1].page = (struct digest){0};
    return (struct origin){0};
}

void recall_teach(struct origin origin, const struct hashing *hashing) {
    if (!digest_known(origin.file) || !hashing->count ||
        !still_comes_from(origin, hashing->bytes, hashing->count * hashing->page_size))
        return;
    for (size_t index = 0; index < hashing->count;) {
        struct file_fact facts[BATCH];
        size_t count = 0;
        /* A recalled page is taken not to be constant. */
        for (; index < hashing->count && count < BATCH; index++)
            if (!hashing->facts[index].constant)
                facts[count++] = (struct file_fact){range_of(origin, hashing, index),
                                                    hashing->facts[index].digest};
        if (count)
            request_remember(facts, count);
    }
}

/* Zero if it has none. */
static struct digest name_for_recipe(const struct source *source, const char *copy) {
    if (source->piece.is_fill)
        return name_of(source->piece, (struct digest){0}, 0);
    if (!is_worth_asking(source))
        return copy ? name_of(source->piece, digest_bytes(copy, source->piece.size, client_seed()),
                              0)
                    : (struct digest){0};
    /* What was copied may be taught under this name, so it must have been the file's all along. */
    return digest_known(source->name) &&
                   (!copy || still_comes_from(source->origin, source->bytes, source->piece.size))
               ? source->name
               : (struct digest){0};
}

void recipe_add(struct recipe *recipe, const struct source *source, const char *copy) {
    const struct digest name = settings.trust_files && !recipe->incomplete
                                   ? name_for_recipe(source, copy)
                                   : (struct digest){0};
    recipe->incomplete = !digest_known(name);
    recipe->sum.low += name.low;
    recipe->sum.high += name.high;
    if (digest_known(source->name) && !digest_known(source->page) &&
        recipe->file_count < LENGTH(recipe->files))
        recipe->files[recipe->file_count++] = name;
}

/* Not the bare sum, which for a lone piece is that piece's name. */
static struct digest key_of(const struct recipe *recipe) {
    return digest_bytes(&recipe->sum, sizeof recipe->sum, client_seed());
}

struct digest recipe_recall(const struct recipe *recipe) {
    struct digest digest = key_of(recipe);
    return !recipe->incomplete && request_recall(&digest, 1) ? digest : (struct digest){0};
}

void recipe_teach(const struct recipe *recipe, struct page_facts facts) {
    if (recipe->incomplete || !recipe->file_count || facts.constant)
        return;
    struct file_fact taught[LENGTH(recipe->files) + 1] = {{key_of(recipe), facts.digest}};
    for (uint32_t i = 0; i < recipe->file_count; i++)
        taught[i + 1] = (struct file_fact){recipe->files[i], facts.digest};
    request_remember(taught, recipe->file_count + 1);
}
