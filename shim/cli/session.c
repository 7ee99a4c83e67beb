#include "shim/cli/session.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "shim/cli/cli.h"

static int exchange(const struct session *session, struct message *message) {
    return message_exchange(session->socket, message, clock_now() + REQUEST_DEADLINE);
}

bool session_ask(const struct session *session, struct message *message, struct failure *failure) {
    int result = exchange(session, message);
    return (!result && message->header.status == REPLY_OK) ||
           message_explain(result, message, session->directory.path, failure);
}

enum session_outcome session_open(struct session *session, struct failure *failure) {
    *session = (struct session){.socket = -1};
    if (!directory_open(&session->directory, settings.directory, false, failure)) {
        if (errno != ENOENT)
            return SESSION_FAILED;
        fail(failure, "no keeper is running: %s does not exist", settings.directory);
        return SESSION_NO_KEEPER;
    }
    session->socket = directory_connect(&session->directory, failure);
    if (session->socket < 0)
        return errno == ENOENT || errno == ECONNREFUSED ? SESSION_NO_KEEPER : SESSION_FAILED;

    struct message message;
    message_init(&message, REQUEST_HELLO);
    int result = exchange(session, &message);
    if (result || message.header.status != REPLY_OK) {
        message_explain(result, &message, session->directory.path, failure);
        /* An empty keeper may have left just now. */
        return result == -EPIPE || result == -ECONNRESET ? SESSION_NO_KEEPER : SESSION_FAILED;
    }
    session->keeper = message.body.welcome.keeper;
    session->keeper_pid = message.body.welcome.pid;
    memcpy(session->keeper_release, message.body.welcome.release, RELEASE_CAPACITY - 1);
    return SESSION_OPEN;
}

void session_close(struct session *session) {
    if (session->socket >= 0)
        close(session->socket);
    session->socket = -1;
    directory_close(&session->directory);
}

uint64_t session_evict(const struct session *session, struct gpu_id gpu, uint64_t bytes) {
    struct message message;
    message_init(&message, REQUEST_EVICT);
    message.body.evict = (struct evict_request){.gpu = gpu, .bytes = bytes};
    return session_ask(session, &message, FAILURE_IGNORED) ? message.body.evicted.bytes : 0;
}

bool session_usage(const struct session *session, struct usage_reply *usage,
                   struct failure *failure) {
    struct message message;
    message_init(&message, REQUEST_USAGE);
    const bool answered = session_ask(session, &message, failure);
    *usage = answered ? message.body.usage : (struct usage_reply){0};
    return answered;
}

bool session_has_ended(const struct session *session) {
    struct pollfd watched = {.fd = session->socket};
    return poll(&watched, 1, 0) > 0;
}

static bool list(const struct session *session, enum request_kind kind, size_t row_size,
                 void **rows, size_t *count, struct failure *failure) {
    struct message message;
    *rows = NULL;
    for (*count = 0;; *count += message.header.count) {
        message_init(&message, kind);
        message.body.skip = *count;
        if (!session_ask(session, &message, failure))
            return false;
        if (!message.header.count)
            return true;
        *rows = cli_resize(*rows, *count + message.header.count, row_size);
        memcpy((char *)*rows + *count * row_size, &message.items, message.header.count * row_size);
    }
}

bool session_list_gpus(const struct session *session, struct gpu_listing **rows, size_t *count,
                       struct failure *failure) {
    void *found = NULL;
    bool listed = list(session, REQUEST_LIST_GPUS, sizeof **rows, &found, count, failure);
    *rows = found;
    return listed;
}

bool session_list_models(const struct session *session, struct model_listing **rows, size_t *count,
                         struct failure *failure) {
    void *found = NULL;
    bool listed = list(session, REQUEST_LIST_MODELS, sizeof **rows, &found, count, failure);
    *rows = found;
    for (size_t i = 0; found && i < *count; i++)
        (*rows)[i].label[LABEL_CAPACITY - 1] = '\0';
    return listed;
}

bool session_list_holders(const struct session *session, struct holder_listing **rows,
                          size_t *count, struct failure *failure) {
    void *found = NULL;
    bool listed = list(session, REQUEST_LIST_HOLDERS, sizeof **rows, &found, count, failure);
    *rows = found;
    return listed;
}

bool session_list_faults(const struct session *session, struct fault_listing **rows, size_t *count,
                         struct failure *failure) {
    void *found = NULL;
    bool listed = list(session, REQUEST_LIST_FAULTS, sizeof **rows, &found, count, failure);
    *rows = found;
    return listed;
}
