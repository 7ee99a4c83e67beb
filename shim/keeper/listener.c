#include "shim/keeper/listener.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define SHARED_DIRECTORY_MODE (S_ISGID | 0770)
#define BACKLOG 4096

static bool names_file(const struct listener *listener, const char *name, dev_t device,
                       ino_t inode) {
    char path[PATH_MAX + sizeof "/" SOCKET_NAME];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", listener->path, name);
    return lstat(path, &status) == 0 && status.st_dev == device && status.st_ino == inode;
}

static bool has_socket(const struct listener *listener) {
    return listener->socket >= 0 &&
           names_file(listener, SOCKET_NAME, listener->socket_status.st_dev,
                      listener->socket_status.st_ino);
}

bool listener_is_intact(struct listener *listener) {
    return names_file(listener, LOCK_NAME, listener->lock.device, listener->lock.inode) &&
           has_socket(listener) && lstat(listener->path, &listener->directory.status) == 0;
}

/* A slip such as `--dir /tmp --group gpu` must not close /tmp to everybody else. */
static bool holds_only_our_files(const struct listener *listener, struct failure *failure) {
    static const char *const ours[] = {".", "..", LOCK_NAME, LEDGER_NAME, SOCKET_NAME};
    DIR *listing = opendir(listener->path);
    if (!listing)
        return fail(failure, "cannot read the directory %s: %m", listener->path);
    bool clean = true;
    for (const struct dirent *entry; clean && (entry = readdir(listing));) {
        size_t i = 0;
        while (i < LENGTH(ours) && strcmp(entry->d_name, ours[i]) != 0)
            i++;
        if (i == LENGTH(ours))
            clean = fail(failure,
                         "--group would change the mode of %s, which holds other files (%s); "
                         "give the pool a directory of its own",
                         listener->path, entry->d_name);
    }
    closedir(listing);
    return clean;
}

static bool share_file(const struct listener *listener, const char *name, struct failure *failure) {
    int file = directory_open_file(&listener->directory, name, O_RDWR | O_CREAT, failure);
    if (file < 0)
        return false;
    struct stat status;
    bool shared = fstat(file, &status) == 0 && (status.st_gid == listener->group ||
                                                fchown(file, (uid_t)-1, listener->group) == 0);
    if (!shared)
        fail(failure, "cannot give %s/%s to group %u: %m", listener->path, name, listener->group);
    close(file);
    return shared;
}

static bool needs_opening(const struct listener *listener) {
    return listener->group != NO_GROUP && (!directory_is_shared(&listener->directory) ||
                                           listener->directory.status.st_gid != listener->group);
}

static bool open_to_group(struct listener *listener, struct failure *failure) {
    struct directory *directory = &listener->directory;
    if (needs_opening(listener)) {
        if (fchownat(directory->descriptor, ".", (uid_t)-1, listener->group, 0) != 0 ||
            fchmodat(directory->descriptor, ".", SHARED_DIRECTORY_MODE, 0) != 0 ||
            fstat(directory->descriptor, &directory->status) != 0)
            return fail(failure,
                        "cannot open the directory %s to group %u: %m (the keeper's user must own "
                        "it and be in that group)",
                        listener->path, listener->group);
    }
    return share_file(listener, LOCK_NAME, failure) && share_file(listener, LEDGER_NAME, failure);
}

static bool listen_again(struct listener *listener, struct failure *failure) {
    const struct directory *directory = &listener->directory;
    if (listener->socket >= 0)
        close(listener->socket);
    listener->socket = -1;
    if (unlinkat(directory->descriptor, SOCKET_NAME, 0) != 0 && errno != ENOENT)
        return fail(failure, "cannot replace %s/" SOCKET_NAME ": %m", listener->path);
    int fresh = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fresh < 0)
        return fail(failure, "cannot make the keeper's socket: %m");

    struct sockaddr_un address = directory_socket_address(directory);
    mode_t saved_mask = umask(directory_is_shared(directory) ? 0117 : 0177);
    bool bound = bind(fresh, (struct sockaddr *)&address, sizeof address) == 0;
    umask(saved_mask);
    if (!bound || listen(fresh, BACKLOG) != 0 ||
        fstatat(directory->descriptor, SOCKET_NAME, &listener->socket_status,
                AT_SYMLINK_NOFOLLOW)) {
        fail(failure, "cannot listen on %s/" SOCKET_NAME ": %m", listener->path);
        close(fresh);
        return false;
    }
    listener->socket = fresh;
    return true;
}

static enum lock_outcome make_files(struct listener *listener, struct failure *failure) {
    /* Before the lock's file is made in a directory that is then refused. */
    if (needs_opening(listener) && !holds_only_our_files(listener, failure))
        return LOCK_FAILED;
    const enum lock_outcome outcome =
        lock_hold(&listener->lock, &listener->directory, LOCK_KEEPER, 1, failure);
    if (outcome == LOCK_BUSY)
        fail(failure, "another keeper is running in %s", listener->path);
    if (outcome != LOCK_TAKEN)
        return outcome;
    if (listener->group != NO_GROUP && !open_to_group(listener, failure))
        return LOCK_FAILED;
    return has_socket(listener) || listen_again(listener, failure) ? LOCK_TAKEN : LOCK_FAILED;
}

enum lock_outcome listener_open(struct listener *listener, struct failure *failure) {
    struct directory directory;
    if (!directory_open(&directory, listener->path, true, failure))
        return LOCK_FAILED;
    listener->directory = directory;
    const enum lock_outcome outcome = make_files(listener, failure);
    directory_close(&listener->directory);
    return outcome;
}

static bool peer_has_group(const struct listener *listener, int connection) {
    const struct stat *directory = &listener->directory.status;
    socklen_t size = NGROUPS_MAX * sizeof(gid_t);
    gid_t *groups = malloc(size);
    bool member = false;
    if (groups && getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups, &size) == 0)
        for (size_t i = 0; i < size / sizeof *groups; i++)
            member |= groups[i] == directory->st_gid;
    else /* A kernel before 4.13 does not say, but then only members could enter the directory. */
        member = !(directory->st_mode & S_IXOTH);
    free(groups);
    return member;
}

bool listener_admits(const struct listener *listener, int connection, uid_t *user) {
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof peer;
    bool known = getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    *user = peer.uid;
    if (!known || !directory_trusts(&listener->directory, peer.uid))
        return false;
    return peer.uid == 0 || peer.uid == geteuid() ||
           peer.uid == listener->directory.status.st_uid ||
           peer.gid == listener->directory.status.st_gid || peer_has_group(listener, connection);
}

void listener_close(struct listener *listener) {
    DIRECTORY_SCOPE(directory, listener->path, false, FAILURE_IGNORED);
    if (has_socket(listener))
        (void)unlinkat(directory.descriptor, SOCKET_NAME, 0); /* the next keeper replaces it too */
    if (listener->socket >= 0)
        close(listener->socket);
    listener->socket = -1;
    lock_release(&listener->lock);
}
