/* Checks and answers every request of protocol.h that follows HELLO. */
#ifndef WEIGHTPOOL_KEEPER_REQUESTS_H
#define WEIGHTPOOL_KEEPER_REQUESTS_H

#include "shim/arbiter/message.h"
#include "shim/keeper/pool.h"

struct request {
    struct message message; /* its descriptor becomes -1 if the pool takes it */
    bool descriptor_lost;   /* one was sent, and the keeper had no room for it */
    struct holder *holder;
    bool from_command;
};

bool request_hello_is_valid(const struct hello_request *hello);

/* Whether the answer depends on knowing exactly which clients live. */
bool request_needs_roll_call(const struct request *request);

/* The reply's descriptor stays the pool's. */
void request_answer(struct pool *pool, struct request *request, struct message *reply);

/* Undoes what a reply gave, because it could not be delivered. A client that never heard that its
 * offer was taken may go on to write to that memory. */
void request_undo(struct pool *pool, const struct request *request, const struct message *reply);

#endif
