#include "shim/keeper/clients.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shim/keeper/faults.h"
#include "shim/keeper/holders.h"
#include "shim/keeper/requests.h"
#include "shim/rules/thresholds.h"

struct client {
    struct table_node node;
    struct digest name;
    int token;
    struct connection *connection; /* or NULL */
    struct holder holder;
};

enum connection_state {
    CONNECTION_REFUSED,
    CONNECTION_NEW,
    CONNECTION_COMMAND,
    CONNECTION_CLIENT
};

struct connection {
    struct table_node node;
    int socket;
    enum connection_state state;
    int64_t opened;
    struct client *client;
    struct grant last_grant; /* of the last reply, which the client may not have read */
    struct holder command;   /* holds nothing */
    int64_t eviction_due;    /* when `evicted` is sent at the latest, or 0 */
    struct evict_reply evicted;
};

/* Returns 0 if nothing has the token mapped for writing, else errno. */
static int seal(int token) {
    return fcntl(token, F_ADD_SEALS, F_SEAL_WRITE) == 0 ? 0 : errno;
}

/* A token that has been tampered with tells nothing, and the connection is all that is left. */
static bool lives(const struct client *client) {
    int error = seal(client->token);
    return error == EBUSY || (error && client->connection);
}

/* The kernel reports a reset, once, exactly if the other end was closed with a message unread. */
static void take_back_unread(struct clients *clients, struct connection *connection) {
    int error = 0;
    socklen_t size = sizeof error;
    if ((connection->last_grant.extent || digest_known(connection->last_grant.backup)) &&
        getsockopt(connection->socket, SOL_SOCKET, SO_ERROR, &error, &size) == 0 &&
        error == ECONNRESET)
        request_take_back(clients->pool, &connection->client->holder, connection->last_grant);
}

/* The socket is taken out of the set by name, since the driver may have forked a helper. */
static void disconnect(struct clients *clients, struct connection *connection) {
    if (connection->client)
        connection->client->connection = NULL;
    clients->evictions -= connection->eviction_due != 0;
    epoll_ctl(clients->events, EPOLL_CTL_DEL, connection->socket, NULL);
    close(connection->socket);
    table_delete(&clients->connections, connection);
}

static void drop_client(struct clients *clients, struct client *client) {
    log_debug("a client of %s has gone", client->holder.hello.label);
    if (client->connection)
        disconnect(clients, client->connection);
    pool_drop_holder(clients->pool, &client->holder);
    close(client->token);
    table_delete(&clients->by_name, client);
}

static void drop_dead_clients(struct clients *clients, const struct client *caller) {
    for (struct client *next = table_first(&clients->by_name); next;) {
        struct client *client = next;
        next = table_next(client);
        if (client != caller && !lives(client))
            drop_client(clients, client);
    }
}

static void hang_up(struct clients *clients, struct connection *connection) {
    struct client *client = connection->client;
    disconnect(clients, connection);
    if (client && !lives(client)) {
        drop_client(clients, client);
    } else if (client) {
        clients->liveness_pause = SHORTEST_LIVENESS_PAUSE;
        clients->next_liveness_check =
            MIN(clients->next_liveness_check, clients->pool->now + SHORTEST_LIVENESS_PAUSE);
    }
}

void clients_add(struct clients *clients, int socket, bool admitted) {
    struct connection *connection =
        table_obtain(&clients->connections, &socket, sizeof socket, sizeof *connection);
    if (!connection) {
        close(socket);
        return;
    }
    connection->state = admitted ? CONNECTION_NEW : CONNECTION_REFUSED;
    connection->opened = clients->pool->now;
    struct epoll_event event = {.events = EPOLLIN, .data.fd = socket};
    if (epoll_ctl(clients->events, EPOLL_CTL_ADD, socket, &event) != 0)
        disconnect(clients, connection);
}

static enum reply_status greet(struct clients *clients, struct connection *connection,
                               struct request *request) {
    struct message *message = &request->message;
    const struct hello_request *hello = &message->body.hello;
    if (message->header.kind != REQUEST_HELLO || message->header.status ||
        !request_hello_is_valid(hello))
        return REPLY_MALFORMED;
    if (message->descriptor < 0 && !request->descriptor_lost) {
        connection->command.hello = *hello;
        connection->state = CONNECTION_COMMAND;
        return REPLY_OK;
    }
    if (!digest_known(hello->client) ||
        (message->descriptor >= 0 && seal(message->descriptor) != EBUSY))
        return REPLY_MALFORMED;

    struct client *client = table_find(&clients->by_name, &hello->client, sizeof hello->client);
    if (!client && message->descriptor >= 0) {
        client =
            table_obtain(&clients->by_name, &hello->client, sizeof hello->client, sizeof *client);
        if (client) {
            client->token = message->descriptor;
            message->descriptor = -1;
            client->holder.hello = *hello;
            holders_add(clients->pool, &client->holder);
            log_debug("a client of %s has come", hello->label);
        }
    } else if (client && message->descriptor >= 0) {
        /* A program that closed our descriptors comes back with a new token. */
        close(client->token);
        client->token = message->descriptor;
        message->descriptor = -1;
    }
    if (!client)
        return REPLY_EXHAUSTED;
    if (client->connection) {
        take_back_unread(clients, client->connection);
        disconnect(clients, client->connection);
    }
    client->connection = connection;
    connection->client = client;
    connection->state = CONNECTION_CLIENT;
    return REPLY_OK;
}

static void refuse(struct message *reply, uint16_t kind, enum reply_status status) {
    message_init(reply, kind);
    reply->header.status = status;
}

/* `received` is what message_receive() returned. */
static void answer(struct clients *clients, struct connection *connection, int received,
                   struct request *request, struct message *reply) {
    uint16_t kind = request->message.header.kind;
    if (connection->state == CONNECTION_REFUSED) {
        refuse(reply, kind, REPLY_WRONG_USER);
    } else if (received == -EPROTONOSUPPORT) {
        refuse(reply, kind, REPLY_WRONG_VERSION);
    } else if (received == -EPROTO) {
        refuse(reply, kind, REPLY_MALFORMED);
    } else if (connection->state == CONNECTION_NEW) {
        message_init(reply, kind);
        reply->header.status = greet(clients, connection, request);
        reply->body.welcome = clients->welcome;
        reply->body.welcome.fault_level =
            faults_level(clients->pool, request->message.body.hello.model);
    } else {
        request->from_command = !connection->client;
        request->holder = connection->client ? &connection->client->holder : &connection->command;
        if (request_needs_liveness_check(request))
            drop_dead_clients(clients, connection->client);
        request_answer(clients->pool, request, reply);
    }
}

/* Returns whether the connection goes on. A client that leaves replies unread is not waited for. */
static bool deliver(struct clients *clients, struct connection *connection, struct message *reply) {
    const int socket = connection->socket;
    int sent = message_send(socket, reply, TO_CLIENT);
    if (sent && connection->client)
        request_take_back(clients->pool, &connection->client->holder, request_grant(reply));
    connection->last_grant = sent ? (struct grant){0} : request_grant(reply);
    if (sent == -ETOOMANYREFS) {
        struct message refusal;
        refuse(&refusal, reply->header.kind, REPLY_EXHAUSTED);
        return !message_send(socket, &refusal, TO_CLIENT);
    }
    uint32_t status = reply->header.status;
    return !sent && (status < REPLY_WRONG_VERSION || status == REPLY_EXHAUSTED);
}

void clients_serve(struct clients *clients, int socket) {
    struct connection *connection = table_find(&clients->connections, &socket, sizeof socket);
    if (!connection)
        return;
    take_back_unread(clients, connection);
    struct request request = {0};
    int received = message_receive(socket, &request.message, TO_KEEPER);
    /* A request that is dropped may be a release, which its client cannot safely send again. */
    if (received == -ENOMEM || received == -ENOBUFS)
        received = message_receive(socket, &request.message, TO_KEEPER);
    if (received == -EAGAIN || received == -EINTR)
        return;
    request.descriptor_lost = received == -EMFILE;
    if (received && !request.descriptor_lost && received != -EPROTO &&
        received != -EPROTONOSUPPORT) {
        hang_up(clients, connection);
        return;
    }
    if (request.descriptor_lost && !clients->warned_of_descriptors) {
        clients->warned_of_descriptors = true;
        log_warn("out of file descriptors, so new clients and extents are refused; raise the hard "
                 "limit on open files");
    }
    struct message reply;
    answer(clients, connection, received, &request, &reply);
    /* First, so that a duplicate's memory is free once the client has let go of it too. */
    if (request.message.descriptor >= 0)
        close(request.message.descriptor);
    if (reply.header.kind == REQUEST_EVICT && reply.header.status == REPLY_OK &&
        clients->pool->closing.count && !connection->eviction_due) {
        connection->evicted = reply.body.evicted;
        connection->eviction_due = clients->pool->now + LONGEST_EVICTION;
        clients->evictions++;
    } else if (!deliver(clients, connection, &reply)) {
        hang_up(clients, connection);
    }
    if (request.gives_away)
        close(reply.descriptor);
}

void clients_finish_evictions(struct clients *clients) {
    for (struct connection *next = table_first(&clients->connections);
         next && clients->evictions;) {
        struct connection *connection = next;
        next = table_next(connection);
        if (!connection->eviction_due ||
            (clients->pool->closing.count && clients->pool->now < connection->eviction_due))
            continue;
        connection->eviction_due = 0;
        clients->evictions--;
        struct message reply;
        message_init(&reply, REQUEST_EVICT);
        reply.body.evicted = connection->evicted;
        if (!deliver(clients, connection, &reply))
            hang_up(clients, connection);
    }
}

void clients_tend(struct clients *clients) {
    int64_t now = clients->pool->now;
    if (now < clients->next_liveness_check)
        return;
    drop_dead_clients(clients, NULL);
    clients->liveness_pause =
        MIN(MAX(2 * clients->liveness_pause, SHORTEST_LIVENESS_PAUSE), LONGEST_LIVENESS_PAUSE);
    clients->next_liveness_check = now + clients->liveness_pause;

    for (struct connection *next = table_first(&clients->connections); next;) {
        struct connection *connection = next;
        next = table_next(connection);
        if (connection->state <= CONNECTION_NEW && now - connection->opened > GREETING_PATIENCE)
            disconnect(clients, connection);
    }
}

void clients_finish(struct clients *clients) {
    for (struct connection *connection; (connection = table_first(&clients->connections));)
        disconnect(clients, connection);
    for (struct client *client; (client = table_first(&clients->by_name));)
        drop_client(clients, client);
}
