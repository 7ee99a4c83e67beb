#include "shim/load/file/origin.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "shim/rules/thresholds.h"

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

bool origin_find(const void *bytes, size_t size, struct origin *origin, struct mapping *mapping,
                 struct failure *failure) {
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

/* Somebody's shared mapping dates only the write that makes a page dirty. So all are cleaned. */
bool origin_arm(struct origin origin, const struct mapping *mapping) {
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
