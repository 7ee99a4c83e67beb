/* The processes that talk to the keeper: their connections, and whether they still live. */
#ifndef WEIGHTPOOL_KEEPER_CLIENTS_H
#define WEIGHTPOOL_KEEPER_CLIENTS_H

#include "shim/keeper/pool.h"

struct peers {
    struct pool *pool;
    struct hello_reply welcome;
    int events; /* an epoll set, in which a connection's data is its socket */
    struct table connections, clients;
    int64_t next_roll_call, roll_call_pause;
    bool warned_of_descriptors;
};

/* Takes the socket. One that is not `admitted` gets a refusal for its first request. */
void peers_add(struct peers *peers, int socket, bool admitted);

/* Serves one request of that socket, or its hang-up. Never blocks. */
void peers_serve(struct peers *peers, int socket);

/* When it is due: buries dead clients, and drops connections that never said HELLO. */
void peers_tend(struct peers *peers);

void peers_finish(struct peers *peers);

#endif
