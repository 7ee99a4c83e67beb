/* A command's connection to the keeper of settings.directory. It never creates the directory or
 * starts a keeper. */
#pragma once

#include "shim/arbiter/directory.h"
#include "shim/arbiter/protocol.h"

struct session {
    struct directory directory; /* its descriptor is -1 if it could not be opened */
    int socket;
    uint64_t keeper;
    int64_t keeper_pid; /* in the keeper's own namespace */
    char keeper_release[RELEASE_CAPACITY];
};

enum session_outcome {
    SESSION_OPEN,
    SESSION_NO_KEEPER, /* or no directory: the pool is simply empty */
    SESSION_FAILED
};

/* Fills `failure` unless it returns SESSION_OPEN. Call session_close() whatever it returns. */
enum session_outcome session_open(struct session *session, struct failure *failure);

void session_close(struct session *session);

/* Replaces the request with its reply, and fails unless that is REPLY_OK. */
bool session_ask(const struct session *session, struct message *message, struct failure *failure);

/* Returns the bytes of idle extents that have gone, of the `bytes` that should. */
uint64_t session_evict(const struct session *session, struct gpu_id gpu, uint64_t bytes);

/* Of no GPU in particular. */
bool session_usage(const struct session *session, struct usage_reply *usage,
                   struct failure *failure);

/* Whether the keeper has closed the connection. */
bool session_has_ended(const struct session *session);

/* The caller frees the rows, even after a failure. */
bool session_list_gpus(const struct session *session, struct gpu_listing **rows, size_t *count,
                       struct failure *failure);
bool session_list_models(const struct session *session, struct model_listing **rows, size_t *count,
                         struct failure *failure);
bool session_list_holders(const struct session *session, struct holder_listing **rows,
                          size_t *count, struct failure *failure);
bool session_list_faults(const struct session *session, struct fault_listing **rows, size_t *count,
                         struct failure *failure);
