#include "shim/keeper/listener.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SHARED_DIRECTORY_MODE (S_ISGID | 0770)
#define BACKLOG 4096

static bool names_file(const struct post *post, const char *name, dev_t device, ino_t inode) {
    char path[PATH_MAX + sizeof "/" SOCKET_NAME];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", post->path, name);
    return lstat(path, &status) == 0 && status.st_dev == device && status.st_ino == inode;
}

static bool has_socket(const struct post *post) {
    return post->listener >= 0 &&
           names_file(post, SOCKET_NAME, post->socket_status.st_dev, post->socket_status.st_ino);
}

bool post_is_intact(struct post *post) {
    return names_file(post, LOCK_NAME, post->lock.device, post->lock.inode) && has_socket(post) &&
           lstat(post->path, &post->directory.status) == 0;
}

/* A slip such as `--dir /tmp --group gpu` must not close /tmp to everybody else. */
static bool holds_only_our_files(const struct post *post, struct failure *failure) {
    static const char *const ours[] = {".", "..", LOCK_NAME, LEDGER_NAME, SOCKET_NAME};
    DIR *listing = opendir(post->path);
    if (!listing)
        return fail(failure, "cannot read the directory %s: %m", post->path);
    bool clean = true;
    for (const struct dirent *entry; clean && (entry = readdir(listing));) {
        size_t i = 0;
        while (i < LENGTH(ours) && strcmp(entry->d_name, ours[i]) != 0)
            i++;
        if (i == LENGTH(ours))
            clean = fail(failure,
                         "--group would change the mode of %s, which holds other files (%s); "
                         "give the pool a directory of its own",
                         post->path, entry->d_name);
    }
    closedir(listing);
    return clean;
}

static bool share_file(const struct post *post, const char *name, struct failure *failure) {
    int file = directory_open_file(&post->directory, name, O_RDWR | O_CREAT, failure);
    if (file < 0)
        return false;
    struct stat status;
    bool shared = fstat(file, &status) == 0 &&
                  (status.st_gid == post->group || fchown(file, (uid_t)-1, post->group) == 0);
    if (!shared)
        fail(failure, "cannot give %s/%s to group %u: %m", post->path, name, post->group);
    close(file);
    return shared;
}

static bool needs_opening(const struct post *post) {
    return post->group != NO_GROUP &&
           (!directory_is_shared(&post->directory) || post->directory.status.st_gid != post->group);
}

static bool open_to_group(struct post *post, struct failure *failure) {
    struct directory *directory = &post->directory;
    if (needs_opening(post)) {
        if (fchownat(directory->descriptor, ".", (uid_t)-1, post->group, 0) != 0 ||
            fchmodat(directory->descriptor, ".", SHARED_DIRECTORY_MODE, 0) != 0 ||
            fstat(directory->descriptor, &directory->status) != 0)
            return fail(failure,
                        "cannot open the directory %s to group %u: %m (the keeper's user must own "
                        "it and be in that group)",
                        post->path, post->group);
    }
    return share_file(post, LOCK_NAME, failure) && share_file(post, LEDGER_NAME, failure);
}

static bool listen_again(struct post *post, struct failure *failure) {
    const struct directory *directory = &post->directory;
    if (post->listener >= 0)
        close(post->listener);
    post->listener = -1;
    if (unlinkat(directory->descriptor, SOCKET_NAME, 0) != 0 && errno != ENOENT)
        return fail(failure, "cannot replace %s/" SOCKET_NAME ": %m", post->path);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return fail(failure, "cannot make the keeper's socket: %m");

    struct sockaddr_un address = directory_socket_address(directory);
    mode_t saved_mask = umask(directory_is_shared(directory) ? 0117 : 0177);
    bool bound = bind(listener, (struct sockaddr *)&address, sizeof address) == 0;
    umask(saved_mask);
    if (!bound || listen(listener, BACKLOG) != 0 ||
        fstatat(directory->descriptor, SOCKET_NAME, &post->socket_status, AT_SYMLINK_NOFOLLOW)) {
        fail(failure, "cannot listen on %s/" SOCKET_NAME ": %m", post->path);
        close(listener);
        return false;
    }
    post->listener = listener;
    return true;
}

static enum lock_outcome take_lock(struct post *post, struct failure *failure) {
    if (lock_is_current(&post->lock, &post->directory))
        return LOCK_TAKEN;
    struct lock lock = {0};
    enum lock_outcome outcome = lock_take(&lock, &post->directory, LOCK_KEEPER, failure);
    if (outcome == LOCK_BUSY)
        fail(failure, "another keeper is running in %s", post->path);
    if (outcome == LOCK_TAKEN) {
        lock_release(&post->lock);
        post->lock = lock;
    }
    return outcome;
}

enum lock_outcome post_take(struct post *post, struct failure *failure) {
    struct directory directory;
    if (!directory_open(&directory, post->path, true, failure))
        return LOCK_FAILED;
    post->directory = directory;
    /* Before the lock's file is made in a directory that is then refused. */
    enum lock_outcome outcome = needs_opening(post) && !holds_only_our_files(post, failure)
                                    ? LOCK_FAILED
                                    : take_lock(post, failure);
    if (outcome == LOCK_TAKEN && ((post->group != NO_GROUP && !open_to_group(post, failure)) ||
                                  (!has_socket(post) && !listen_again(post, failure))))
        outcome = LOCK_FAILED;
    directory_close(&post->directory);
    return outcome;
}

static bool peer_has_group(const struct post *post, int connection) {
    const struct stat *directory = &post->directory.status;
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

bool post_admits(const struct post *post, int connection, uid_t *user) {
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof peer;
    bool known = getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    *user = peer.uid;
    if (!known || !directory_trusts(&post->directory, peer.uid))
        return false;
    return peer.uid == 0 || peer.uid == geteuid() || peer.uid == post->directory.status.st_uid ||
           peer.gid == post->directory.status.st_gid || peer_has_group(post, connection);
}

void post_leave(struct post *post) {
    struct directory directory;
    struct failure ignored;
    if (has_socket(post) && directory_open(&directory, post->path, false, &ignored)) {
        (void)unlinkat(directory.descriptor, SOCKET_NAME, 0); /* the next keeper replaces it too */
        directory_close(&directory);
    }
    if (post->listener >= 0)
        close(post->listener);
    post->listener = -1;
    lock_release(&post->lock);
}
