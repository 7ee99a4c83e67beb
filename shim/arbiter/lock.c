#include "shim/arbiter/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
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

static struct flock range_of(int64_t first, int64_t count) {
    return (struct flock){
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
}

static bool pin(struct lock *lock, int file, int64_t byte) {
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
    *lock = (struct lock){mapping, byte, status.st_dev, status.st_ino, kept};
    return true;
}

static enum lock_outcome take_in(struct lock *lock, int file, int64_t first, int64_t count) {
    for (int64_t byte = first; byte < first + count; byte++) {
        struct flock range = range_of(byte, 1);
        if (fcntl(file, F_OFD_SETLK, &range) == 0)
            return pin(lock, file, byte) ? LOCK_TAKEN : LOCK_FAILED;
        if (errno != EAGAIN && errno != EACCES)
            return LOCK_FAILED;
    }
    return LOCK_BUSY;
}

enum lock_outcome lock_take(struct lock *lock, const struct directory *directory, int64_t first,
                            int64_t count, struct failure *failure) {
    struct lock fresh = {0};
    enum lock_outcome outcome = LOCK_FAILED;
    descriptor_hold_forks();
    int file = directory_open_file(directory, LOCK_NAME, O_RDWR | O_CREAT, failure);
    if (file >= 0) {
        outcome = take_in(&fresh, file, first, count);
        if (outcome == LOCK_FAILED)
            fail(failure, "cannot lock %s/" LOCK_NAME ": %m", directory->path);
        close(file);
    }
    descriptor_allow_forks();
    if (outcome == LOCK_TAKEN) {
        lock_release(lock);
        *lock = fresh;
    }
    return outcome;
}

enum lock_outcome lock_hold(struct lock *lock, const struct directory *directory, int64_t first,
                            int64_t count, struct failure *failure) {
    if (lock_is_current(lock, directory))
        return LOCK_TAKEN;
    return lock_take(lock, directory, first, count, failure);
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

/* Any one of these bytes that is held, as the kernel chooses, or -1. */
static int64_t some_busy(int lock_file, int64_t first, int64_t count) {
    struct flock range = range_of(first, count);
    const bool busy = fcntl(lock_file, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
    return busy ? MAX(range.l_start, first) : -1;
}

bool lock_is_busy(int lock_file, int64_t first, int64_t count) {
    return some_busy(lock_file, first, count) >= 0;
}

bool lock_is_busy_in(const char *path, int64_t first, int64_t count) {
    DIRECTORY_SCOPE(directory, path, false, FAILURE_IGNORED);
    const int file = directory_open_file(&directory, LOCK_NAME, O_RDONLY, FAILURE_IGNORED);
    if (file < 0)
        return false;
    const bool busy = lock_is_busy(file, first, count);
    close(file);
    return busy;
}

/* The first from `first` on that is held, or `end` if there is none before that. */
static int64_t first_busy(int lock_file, int64_t first, int64_t end) {
    for (int64_t byte; first < end && (byte = some_busy(lock_file, first, end - first)) >= 0;)
        end = byte;
    return end;
}

/* A presence's number is part of the client's name, and then a count of its announcements. */
#define COUNTS 256
#define NUMBERS (INT64_C(1) << 32)

/* Below all named locks, and the reservations of failover groups. */
static int64_t first_presence(struct gpu_id gpu) {
    return lock_byte(digest_bytes(&gpu, sizeof gpu, 0)) / 4 / NUMBERS * NUMBERS;
}

void presence_announce(struct lock *lock, const char *path, struct gpu_id gpu,
                       struct digest client) {
    static _Atomic uint32_t count;
    const uint32_t number = (uint32_t)digest_fold(client) * COUNTS + count++ % COUNTS;
    DIRECTORY_SCOPE(directory, path, false, FAILURE_IGNORED);
    if (directory.descriptor < 0)
        return;
    lock_release(lock);
    lock_take(lock, &directory, first_presence(gpu) + number, 1, FAILURE_IGNORED);
}

size_t presence_list(int lock_file, struct gpu_id gpu, uint32_t *numbers, size_t capacity) {
    const int64_t first = first_presence(gpu), end = first + NUMBERS;
    size_t count = 0;
    for (int64_t byte = first; count < capacity && (byte = first_busy(lock_file, byte, end)) < end;
         byte++)
        numbers[count++] = (uint32_t)(byte - first);
    return count;
}

bool presence_is_of(uint32_t number, struct digest client) {
    return number - number % COUNTS == (uint32_t)digest_fold(client) * COUNTS;
}
