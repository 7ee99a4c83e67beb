/* Sends and receives the messages of protocol.h, and checks their shape. */
#pragma once

#include "shim/arbiter/protocol.h"
#include "shim/base/log.h"

enum direction {
    TO_KEEPER,
    TO_CLIENT
};

/* Only the used parts of `body` and `items` travel. */
struct message {
    struct message_header header;
    union {
        struct hello_request hello;
        struct hello_reply welcome;
        struct ping_request ping;
        struct ping_reply pong;
        struct predict_request predict;
        struct predict_reply prediction;
        struct find_request find;
        struct find_reply found;
        struct cover_request cover;
        struct fault_request fault;
        struct offer_request offer;
        struct offer_reply offered;
        struct withdraw_request withdraw;
        struct gpu_id gpu;
        struct usage_reply usage;
        struct evict_request evict;
        struct evict_reply evicted;
        struct digest kernel, contents;
        struct idle_users_request idle_users;
        struct backup_request backup;
        struct list_request list;
        struct ipc_request ipc;
        struct ipc_reply exported;
    } body;
    union {
        struct digest digests[MAX_ITEMS];
        uint64_t extents[MAX_ITEMS];
        uint16_t words[MAX_ITEMS];
        uint8_t marks[MAX_ITEMS];
        struct file_fact facts[MAX_ITEMS / 2];
        struct gpu_listing gpus[MAX_ITEMS / 4];
        struct model_listing models[MAX_ITEMS / 32];
        struct holder_listing holders[MAX_ITEMS / 4];
        struct fault_listing faults[MAX_ITEMS / 32];
    } items;
    int descriptor; /* or -1; whoever received it closes it */
};

/* Clears the header, the body and the descriptor. */
void message_init(struct message *message, enum request_kind kind);

/* Neither blocks nor raises SIGPIPE. Returns 0 or a negative errno. */
int message_send(int socket, const struct message *message, enum direction direction);

/* Does not block. Returns 0, -EAGAIN, -ECONNRESET at the end of the stream, -EPROTO for a message
 * of the wrong shape, -EPROTONOSUPPORT for another version (the header is then valid), -EMFILE if
 * the message is whole but its descriptor had no room here, or another negative errno. */
int message_receive(int socket, struct message *message, enum direction direction);

/* The part of message_receive() that needs no socket. */
int message_decode(const void *bytes, size_t size, struct message *message,
                   enum direction direction);

/* Sends a request and replaces it with the reply. The request's descriptor stays open. Returns as
 * message_receive() does, -ETIMEDOUT, or -EPIPE if the request was never delivered. */
int message_exchange(int socket, struct message *message, int64_t deadline);

#define OTHER_VERSION_REMEDY                                                                       \
    "stop every process of the older version and its keeper, or give each version its own "        \
    "WEIGHTPOOL_DIR"

/* Says why an exchange with the keeper in that directory brought no answer. Returns false. */
bool message_explain(int result, const struct message *reply, const char *path,
                     struct failure *failure);
