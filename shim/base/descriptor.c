#include "shim/base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

/* Longer than a request to the keeper. */
#define FORK_PATIENCE_SECONDS 3
/* As many as our threads may need at one moment. */
#define SPARE_DESCRIPTORS 6

static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_once_t fork_handlers_once = PTHREAD_ONCE_INIT;
static THREAD_LOCAL bool fork_has_lock;

int descriptor_raise(int descriptor) {
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    int raised = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return raised;
}

bool descriptor_keep(struct kept_descriptor *kept, int descriptor) {
    struct stat status;
    descriptor = descriptor_raise(descriptor);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return false;
    *kept = (struct kept_descriptor){descriptor, status.st_dev, status.st_ino};
    return true;
}

int descriptor_of(const struct kept_descriptor *kept) {
    struct stat status;
    bool ours = kept->number && fstat(kept->number, &status) == 0 &&
                status.st_dev == kept->device && status.st_ino == kept->inode;
    return ours ? kept->number : -1;
}

void descriptor_drop(struct kept_descriptor *kept) {
    if (descriptor_of(kept) >= 0)
        close(kept->number);
    *kept = (struct kept_descriptor){0};
}

bool descriptor_write(int descriptor, const void *bytes, size_t size) {
    sigset_t muted, saved, pending;
    sigemptyset(&muted);
    sigaddset(&muted, SIGPIPE);
    sigaddset(&muted, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &muted, &saved);
    sigpending(&pending);

    int error = 0;
    for (size_t done = 0; done < size && !error;) {
        ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            error = written ? errno : EIO;
    }

    int raised = error == EPIPE ? SIGPIPE : error == EFBIG ? SIGXFSZ : 0;
    if (raised && !sigismember(&pending, raised)) {
        sigemptyset(&muted);
        sigaddset(&muted, raised);
        sigtimedwait(&muted, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    errno = error;
    return !error;
}

bool descriptors_are_scarce(void) {
    int spares[SPARE_DESCRIPTORS], count = 0;
    while (count < SPARE_DESCRIPTORS && (spares[count] = open("/", O_PATH | O_CLOEXEC)) >= 0)
        count++;
    const bool scarce = count < SPARE_DESCRIPTORS && (errno == EMFILE || errno == ENFILE);
    while (count > 0)
        close(spares[--count]);
    return scarce;
}

size_t descriptor_read_file(const char *path, char *text, size_t capacity) {
    size_t length = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        ssize_t got = 0;
        while (length + 1 < capacity &&
               (got = read(file, text + length, capacity - 1 - length)) > 0)
            length += (size_t)got;
        close(file);
    }
    text[length] = '\0';
    return length;
}

/* Timed, because the holder may be waiting for a lock that another fork handler has taken. */
static void before_fork(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += FORK_PATIENCE_SECONDS;
    fork_has_lock = pthread_rwlock_timedwrlock(&fork_lock, &deadline) == 0;
}

static void after_fork_in_parent(void) {
    if (fork_has_lock)
        pthread_rwlock_unlock(&fork_lock);
}

static void after_fork_in_child(void) {
    pthread_rwlock_init(&fork_lock, NULL);
}

static void install_fork_handlers(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void descriptor_hold_forks(void) {
    pthread_once(&fork_handlers_once, install_fork_handlers);
    pthread_rwlock_rdlock(&fork_lock);
}

void descriptor_allow_forks(void) {
    pthread_rwlock_unlock(&fork_lock);
}
