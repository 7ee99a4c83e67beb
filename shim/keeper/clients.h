/* The processes that talk to the keeper: their connections, and whether they still live. */
#pragma once

#include "shim/keeper/pool.h"

struct clients {
    struct pool *pool;
    struct hello_reply welcome;
    int events; /* an epoll set, in which a connection's data is its socket */
    struct table connections, by_name;
    int64_t next_liveness_check, liveness_pause;
    size_t evictions; /* that have yet to be answered */
    bool warned_of_descriptors;
};

/* Takes the socket. One that is not `admitted` gets a refusal for its first request. */
void clients_add(struct clients *clients, int socket, bool admitted);

/* Serves one request of that socket, or its hang-up. Never blocks. */
void clients_serve(struct clients *clients, int socket);

/* Answers the evictions whose descriptors are closed by now. */
void clients_finish_evictions(struct clients *clients);

/* When it is due: drops dead clients, and drops connections that never said HELLO. */
void clients_tend(struct clients *clients);

void clients_finish(struct clients *clients);
