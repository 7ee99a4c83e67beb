#include "shim/arbiter/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "shim/base/thread.h"

/* Several for each GPU. */
#define MOST_KEPT_FILES 512

static struct kept_descriptor kept_files[MOST_KEPT_FILES];
static pthread_mutex_t kept_mutex = PTHREAD_MUTEX_INITIALIZER;

static void drop_kept_files(void) {
    for (size_t i = 0; i < MOST_KEPT_FILES; i++)
        descriptor_drop(&kept_files[i]);
}

static bool mapping_keeps_lock(int file) {
    struct statfs system;
    return fstatfs(file, &system) == 0 &&
           (system.f_type == TMPFS_MAGIC || system.f_type == EXT4_SUPER_MAGIC ||
            system.f_type == XFS_SUPER_MAGIC || system.f_type == BTRFS_SUPER_MAGIC);
}

static struct kept_descriptor *keep_open(int file) {
    static bool handles_forks;
    struct kept_descriptor *kept = kept_files;
    MUTEX_SCOPE(&kept_mutex);
    handles_forks = handles_forks || pthread_atfork(NULL, NULL, drop_kept_files) == 0;
    while (kept < kept_files + MOST_KEPT_FILES && kept->number)
        kept++;
    if (kept == kept_files + MOST_KEPT_FILES ||
        !descriptor_keep(kept, fcntl(file, F_DUPFD_CLOEXEC, 0)))
        kept = NULL;
    return kept;
}

int64_t lock_byte(struct digest name) {
    return (int64_t)(name.low >> 3 | UINT64_C(1) << 61);
}

static struct flock range_of(int64_t byte) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

static bool pin(struct lock *lock, int file) {
    struct stat status;
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED)
        return false;
    struct kept_descriptor *kept = NULL;
    if (madvise(mapping, 1, MADV_DONTFORK) != 0 || fstat(file, &status) != 0 ||
        (!mapping_keeps_lock(file) && !(kept = keep_open(file)))) {
        munmap(mapping, 1);
        return false;
    }
    *lock = (struct lock){mapping, status.st_dev, status.st_ino, kept};
    return true;
}

static enum lock_outcome take_in(struct lock *lock, int file, int64_t *byte, int64_t last) {
    for (; *byte <= last; ++*byte) {
        struct flock range = range_of(*byte);
        if (fcntl(file, F_OFD_SETLK, &range) == 0)
            return pin(lock, file) ? LOCK_TAKEN : LOCK_FAILED;
        if (errno != EAGAIN && errno != EACCES)
            return LOCK_FAILED;
    }
    return LOCK_BUSY;
}

enum lock_outcome lock_take_any(struct lock *lock, const struct directory *directory, int64_t *byte,
                                int64_t last, struct failure *failure) {
    enum lock_outcome outcome = LOCK_FAILED;
    descriptor_hold_forks();
    int file = directory_open_file(directory, LOCK_NAME, O_RDWR | O_CREAT, failure);
    if (file >= 0) {
        outcome = take_in(lock, file, byte, last);
        if (outcome == LOCK_FAILED)
            fail(failure, "cannot lock %s/" LOCK_NAME ": %m", directory->path);
        close(file);
    }
    descriptor_allow_forks();
    return outcome;
}

enum lock_outcome lock_take(struct lock *lock, const struct directory *directory, int64_t byte,
                            struct failure *failure) {
    return lock_take_any(lock, directory, &byte, byte, failure);
}

void lock_release(struct lock *lock) {
    if (lock->mapping)
        munmap(lock->mapping, 1);
    if (lock->file) {
        MUTEX_SCOPE(&kept_mutex);
        descriptor_drop(lock->file);
    }
    *lock = (struct lock){0};
}

bool lock_is_current(const struct lock *lock, const struct directory *directory) {
    struct stat status;
    return lock->mapping && (!lock->file || descriptor_of(lock->file) >= 0) &&
           fstatat(directory->descriptor, LOCK_NAME, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           status.st_dev == lock->device && status.st_ino == lock->inode;
}

bool lock_any_is_busy(int lock_file, int64_t first, int64_t count) {
    struct flock range = range_of(first);
    range.l_len = count;
    return fcntl(lock_file, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

bool lock_is_busy(int lock_file, int64_t byte) {
    return lock_any_is_busy(lock_file, byte, 1);
}

/* The kernel names any one of the locks in a range. */
int64_t lock_first_busy(int lock_file, int64_t first, int64_t end) {
    while (first < end) {
        struct flock range = range_of(first);
        range.l_len = end - first;
        if (fcntl(lock_file, F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK)
            break;
        end = MAX(range.l_start, first);
    }
    return end;
}
