/* The keeper's post in the directory: the lock that elects it and the socket where it is found. */
#ifndef WEIGHTPOOL_KEEPER_LISTENER_H
#define WEIGHTPOOL_KEEPER_LISTENER_H

#include "shim/arbiter/lock.h"

#define NO_GROUP ((gid_t)-1)

struct post {
    const char *path;
    gid_t group; /* to open the directory to, or NO_GROUP */
    struct lock lock;
    int listener;               /* or -1 */
    struct stat socket_status;  /* of the file that `listener` made */
    struct directory directory; /* closed; its status decides who is admitted */
};

/* Makes whatever is missing of the directory, the lock and the socket. LOCK_BUSY means that another
 * keeper has the post. A socket that was replaced is closed. */
enum lock_outcome post_take(struct post *post, struct failure *failure);

/* Whether the directory still has this keeper's lock file and socket. Needs no free descriptor. */
bool post_is_intact(struct post *post);

/* Whether the process at the other end of a new connection may be served. */
bool post_admits(const struct post *post, int connection, uid_t *user);

void post_leave(struct post *post);

#endif
