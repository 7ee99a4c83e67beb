/* The keeper's loop. One thread serves everybody, and never waits for any of them. */
#ifndef WEIGHTPOOL_KEEPER_SERVER_H
#define WEIGHTPOOL_KEEPER_SERVER_H

#include "shim/keeper/listener.h"

struct server_options {
    uint64_t max_idle;
    bool leaves_when_empty;
    void (*announce)(void); /* called once, when it serves */
};

/* Serves at a post that has been taken, until SIGTERM or SIGINT, and then leaves the post. Fails if
 * it cannot start, or if another keeper takes the post. */
bool server_run(struct post *post, const struct server_options *options, struct failure *failure);

#endif
