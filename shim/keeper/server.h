/* The keeper's loop, and the processes that talk to it: their connections, and whether they still
 * live. One thread serves everybody, and never waits for any of them. */
#pragma once

#include "shim/keeper/listener.h"

struct server_options {
    uint64_t max_idle;
    bool leaves_when_empty;
    void (*announce)(void); /* called once, when it serves */
};

/* Serves on an open listener until SIGTERM or SIGINT, and then closes it. Fails if it cannot start,
 * or if another keeper takes the lock. Once in a process. */
bool server_run(struct listener *listener, const struct server_options *options,
                struct failure *failure);
