/* The directory that holds the lock file, the ledger and the keeper's socket. */
#pragma once

#include <sys/stat.h>
#include <sys/un.h>

#include "shim/base/log.h"

#define LOCK_NAME "lock"
#define LEDGER_NAME "ledger"
#define SOCKET_NAME "keeper.sock"

/* Open for one operation at a time, so that a directory that was replaced is noticed. */
struct directory {
    int descriptor;
    struct stat status;
    const char *path;
};

/* Opens and checks it. With `create`, a missing one is made, private to this user. On failure errno
 * is ENOENT exactly if it does not exist. */
bool directory_open(struct directory *directory, const char *path, bool create,
                    struct failure *failure);

void directory_close(struct directory *directory);

/* Declares one that is open until the end of the block. If it could not be opened, its descriptor
 * is -1, and no file is found or made in it. */
#define DIRECTORY_SCOPE(name, path, create, failure)                                               \
    SCOPED(directory_close) struct directory name;                                                 \
    directory_open(&(name), path, create, failure)

/* Of the file that has this name now, or 0. */
ino_t directory_inode(const struct directory *directory, const char *name);

/* Whether `keep --group` has opened it to its group: it is then set-group-id and group-writable. */
bool directory_is_shared(const struct directory *directory);

/* Whether a process of this user may be trusted here. In a shared directory anybody who could reach
 * the socket may, since the kernel has checked the group. */
bool directory_trusts(const struct directory *directory, uid_t user);

/* Opens one of its regular files, with O_RDONLY, O_RDWR or O_RDWR | O_CREAT. Returns -1 and sets
 * errno on failure. If the directory is not open, it leaves the reason for that alone. */
int directory_open_file(const struct directory *directory, const char *name, int flags,
                        struct failure *failure);

/* The socket's address, which goes through /proc where the path is too long for one. */
struct sockaddr_un directory_socket_address(const struct directory *directory);

/* Connects to the keeper and checks its user. Returns -1 on failure, with errno ENOENT or
 * ECONNREFUSED if none is listening. */
int directory_connect(const struct directory *directory, struct failure *failure);
