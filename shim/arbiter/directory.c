#include "shim/arbiter/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shim/base/descriptor.h"

bool directory_is_shared(const struct directory *directory) {
    return (directory->status.st_mode & (S_ISGID | S_IWGRP | S_IWOTH)) == (S_ISGID | S_IWGRP);
}

bool directory_trusts(const struct directory *directory, uid_t user) {
    return user == geteuid() || user == 0 || directory_is_shared(directory);
}

/* Root's directory may be open to all, as a volume mount is. Its files and its keeper are then
 * still checked one by one. */
static bool check(const struct directory *directory, struct failure *failure) {
    const struct stat *status = &directory->status;
    if (S_ISLNK(status->st_mode))
        return fail(failure, "the directory %s is a symbolic link", directory->path);
    if (!S_ISDIR(status->st_mode))
        return fail(failure, "%s is not a directory", directory->path);
    if (!directory_trusts(directory, status->st_uid))
        return fail(failure,
                    "the directory %s belongs to user %u, not to user %u "
                    "(`weightpool keep --group` lets users share one)",
                    directory->path, status->st_uid, geteuid());
    if (status->st_uid != 0 && (status->st_mode & (S_IWGRP | S_IWOTH)) &&
        !directory_is_shared(directory))
        return fail(failure, "the directory %s has mode %04o, so other users can write to it",
                    directory->path, status->st_mode & 07777);
    return true;
}

bool directory_open(struct directory *directory, const char *path, bool create,
                    struct failure *failure) {
    const int flags = O_PATH | O_NOFOLLOW | O_CLOEXEC;
    *directory = (struct directory){.descriptor = open(path, flags), .path = path};
    if (directory->descriptor < 0 && errno == ENOENT && create) {
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return fail(failure, "cannot create the directory %s: %m", path);
        directory->descriptor = open(path, flags);
    }
    directory->descriptor = descriptor_raise(directory->descriptor);
    if (directory->descriptor < 0 || fstat(directory->descriptor, &directory->status) != 0)
        fail(failure, "cannot open the directory %s: %m", path);
    else if (check(directory, failure))
        return true;
    else
        errno = EACCES;
    directory_close(directory);
    return false;
}

void directory_close(struct directory *directory) {
    int saved_errno = errno;
    if (directory->descriptor >= 0)
        close(directory->descriptor);
    directory->descriptor = -1;
    errno = saved_errno;
}

ino_t directory_inode(const struct directory *directory, const char *name) {
    struct stat status = {0};
    fstatat(directory->descriptor, name, &status, AT_SYMLINK_NOFOLLOW);
    return status.st_ino;
}

static int close_and_fail(int descriptor, int error) {
    close(descriptor);
    errno = error;
    return -1;
}

int directory_open_file(const struct directory *directory, const char *name, int flags,
                        struct failure *failure) {
    if (directory->descriptor < 0)
        return -1;
    mode_t mode = directory_is_shared(directory) ? 0660 : 0600;
    /* O_NONBLOCK, so that a FIFO of that name cannot hold us up. */
    int file = descriptor_raise(
        openat(directory->descriptor, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, mode));
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0) {
        fail(failure, "cannot open %s/%s: %m", directory->path, name);
        return -1;
    }
    if (!S_ISREG(status.st_mode) || status.st_nlink > 1) {
        fail(failure, "%s/%s is not a plain file", directory->path, name);
        return close_and_fail(file, EINVAL);
    }
    if (!directory_trusts(directory, status.st_uid)) {
        fail(failure, "%s/%s belongs to user %u, not to user %u", directory->path, name,
             status.st_uid, geteuid());
        return close_and_fail(file, EACCES);
    }
    /* The umask may have taken the group's rights. Only the owner can mend that. */
    if ((flags & O_CREAT) && (status.st_mode & 0777) != mode)
        (void)fchmod(file, mode);
    return file;
}

struct sockaddr_un directory_socket_address(const struct directory *directory) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t capacity = sizeof address.sun_path;
    if ((size_t)snprintf(address.sun_path, capacity, "%s/" SOCKET_NAME, directory->path) >=
        capacity)
        snprintf(address.sun_path, capacity, "/proc/self/fd/%d/" SOCKET_NAME,
                 directory->descriptor);
    return address;
}

int directory_connect(const struct directory *directory, struct failure *failure) {
    struct sockaddr_un address = directory_socket_address(directory);
    int connection =
        descriptor_raise(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (connection < 0) {
        fail(failure, "cannot make a socket for the keeper: %m");
        return -1;
    }
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    if (connect(connection, (struct sockaddr *)&address, sizeof address) != 0 ||
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
        int error = errno;
        if (error == ENOENT || error == ECONNREFUSED)
            fail(failure, "no keeper is running in %s", directory->path);
        else
            fail(failure, "cannot reach the keeper in %s: %m", directory->path);
        return close_and_fail(connection, error);
    }
    if (!directory_trusts(directory, peer.uid)) {
        fail(failure, "the keeper in %s belongs to user %u, not to user %u", directory->path,
             peer.uid, geteuid());
        return close_and_fail(connection, EACCES);
    }
    return connection;
}
