/* Checks and answers every request of protocol.h that follows HELLO. */
#pragma once

#include "shim/keeper/pool.h"

/* The reference or the use that a reply gave. All zero means none. */
struct grant {
    uint64_t extent;
    bool is_new;
    struct digest backup;
};

struct request {
    struct message message; /* its descriptor becomes -1 if the pool takes it */
    bool descriptor_lost;   /* one was sent, and the keeper had no room for it */
    struct holder *holder;
    bool from_command;
    struct grant grant;
    bool gives_away; /* the reply's descriptor, which is closed once it is sent */
};

bool request_hello_is_valid(const struct hello_request *hello);

/* Whether the answer depends on knowing exactly which clients live. */
bool request_needs_liveness_check(const struct request *request);

/* The reply's descriptor stays the pool's, unless the request then says otherwise. */
void request_answer(struct pool *pool, struct request *request, struct message *reply);

/* For a reply that never arrived. A new extent leaves the pool, since a client that never heard
 * that its offer was taken may go on to write to that memory. If others use it already, the
 * reference stays: the client still maps it. */
void request_take_back(struct pool *pool, struct holder *holder, struct grant grant);
