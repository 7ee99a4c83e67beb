/* The keeper's listener: the lock that elects it and the socket where it is found. */
#pragma once

#include "shim/arbiter/lock.h"

#define NO_GROUP ((gid_t)-1)

struct listener {
    const char *path;
    gid_t group; /* to open the directory to, or NO_GROUP */
    struct lock lock;
    int socket;                 /* or -1 */
    struct stat socket_status;  /* of the file that `socket` made */
    struct directory directory; /* closed; its status decides who is admitted */
};

/* Makes whatever is missing of the directory, the lock and the socket. LOCK_BUSY means that another
 * keeper has the lock. A socket that was replaced is closed. */
enum lock_outcome listener_open(struct listener *listener, struct failure *failure);

/* Whether the directory still has this keeper's lock file and socket. Needs no free descriptor. */
bool listener_is_intact(struct listener *listener);

/* Whether the process at the other end of a new connection may be served. */
bool listener_admits(const struct listener *listener, int connection, uid_t *user);

void listener_close(struct listener *listener);
