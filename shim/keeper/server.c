#include "shim/keeper/server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shim/keeper/requests.h"

/* Descriptors that extents cannot take, so that a full keeper can still say so, be told to evict,
 * and mend its directory. */
#define SPARE_DESCRIPTORS 4

struct client {
    struct table_node node;
    struct digest name;
    int token;
    struct connection *connection; /* or NULL */
    struct holder holder;
};

struct connection {
    struct table_node node;
    int socket;
    bool admitted; /* or else its first request gets a refusal */
    bool greeted;
    int64_t opened;
    struct client *client;   /* NULL for a command */
    struct grant last_grant; /* of the last reply, which the client may not have read */
    struct holder command;   /* holds nothing */
    int64_t eviction_due;    /* when `evicted` is sent at the latest, or 0 */
    struct evict_reply evicted;
};

static struct pool pool;

static struct {
    const struct server_options *options;
    struct listener *listener;
    struct hello_reply welcome;
    int events; /* an epoll set, in which each descriptor is its own data */
    int signals;
    struct table connections, clients;
    int64_t next_liveness_check, liveness_pause;
    size_t evictions; /* that have yet to be answered */
    int spares[SPARE_DESCRIPTORS], spare_count;
    bool accepting;
    int failed_inspections; /* in a row */
    int64_t next_inspection, last_needed;
    uid_t last_refused;
} server;

static bool watch(int descriptor) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = descriptor};
    return epoll_ctl(server.events, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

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
static void take_back_unread(struct connection *connection) {
    int error = 0;
    socklen_t size = sizeof error;
    if ((connection->last_grant.extent || digest_known(connection->last_grant.backup)) &&
        getsockopt(connection->socket, SOL_SOCKET, SO_ERROR, &error, &size) == 0 &&
        error == ECONNRESET)
        request_take_back(&pool, &connection->client->holder, connection->last_grant);
}

/* The socket is taken out of the set by name, since the driver may have forked a helper. */
static void disconnect(struct connection *connection) {
    if (connection->client)
        connection->client->connection = NULL;
    server.evictions -= connection->eviction_due != 0;
    epoll_ctl(server.events, EPOLL_CTL_DEL, connection->socket, NULL);
    close(connection->socket);
    table_delete(&server.connections, connection);
}

static void drop_client(struct client *client) {
    log_debug("a client of %s has gone", client->holder.hello.label);
    if (client->connection)
        disconnect(client->connection);
    pool_drop_holder(&pool, &client->holder);
    close(client->token);
    table_delete(&server.clients, client);
}

static void drop_dead_clients(const struct client *caller) {
    for (struct client *client = table_first(&server.clients), *next; client; client = next) {
        next = table_next(client);
        if (client != caller && !lives(client))
            drop_client(client);
    }
}

static void hang_up(struct connection *connection) {
    struct client *client = connection->client;
    disconnect(connection);
    if (client && !lives(client)) {
        drop_client(client);
    } else if (client) {
        server.liveness_pause = SHORTEST_LIVENESS_PAUSE;
        server.next_liveness_check =
            MIN(server.next_liveness_check, pool.now + SHORTEST_LIVENESS_PAUSE);
    }
}

static void add_connection(int socket, bool admitted) {
    struct connection *connection =
        table_obtain(&server.connections, &socket, sizeof socket, sizeof *connection);
    if (!connection) {
        close(socket);
        return;
    }
    connection->admitted = admitted;
    connection->opened = pool.now;
    if (!watch(socket))
        disconnect(connection);
}

static enum reply_status greet(struct connection *connection, struct request *request) {
    struct message *message = &request->message;
    const struct hello_request *hello = &message->body.hello;
    if (message->header.kind != REQUEST_HELLO || message->header.status ||
        !request_hello_is_valid(hello))
        return REPLY_MALFORMED;
    if (message->descriptor < 0 && !request->descriptor_lost) {
        connection->command.hello = *hello;
        return REPLY_OK;
    }
    if (!digest_known(hello->client) ||
        (message->descriptor >= 0 && seal(message->descriptor) != EBUSY))
        return REPLY_MALFORMED;

    struct client *client = table_find(&server.clients, &hello->client, sizeof hello->client);
    if (!client && message->descriptor >= 0) {
        client =
            table_obtain(&server.clients, &hello->client, sizeof hello->client, sizeof *client);
        if (client) {
            client->token = message->descriptor;
            message->descriptor = -1;
            client->holder.hello = *hello;
            pool_add_holder(&pool, &client->holder);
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
        take_back_unread(client->connection);
        disconnect(client->connection);
    }
    client->connection = connection;
    connection->client = client;
    return REPLY_OK;
}

/* `received` is what message_receive() returned. */
static void answer(struct connection *connection, int received, struct request *request,
                   struct message *reply) {
    message_init(reply, request->message.header.kind);
    if (!connection->admitted) {
        reply->header.status = REPLY_WRONG_USER;
    } else if (received == -EPROTONOSUPPORT) {
        reply->header.status = REPLY_WRONG_VERSION;
    } else if (received == -EPROTO) {
        reply->header.status = REPLY_MALFORMED;
    } else if (!connection->greeted) {
        reply->header.status = greet(connection, request);
        connection->greeted = reply->header.status == REPLY_OK;
        reply->body.welcome = server.welcome;
        reply->body.welcome.fault_level =
            notes_fault_level(&pool.notes, request->message.body.hello.model);
    } else {
        request->from_command = !connection->client;
        request->holder = connection->client ? &connection->client->holder : &connection->command;
        if (request_needs_liveness_check(request))
            drop_dead_clients(connection->client);
        request_answer(&pool, request, reply);
    }
}

/* Hangs up after a refusal. A client that leaves replies unread is not waited for. */
static void deliver(struct connection *connection, const struct message *reply,
                    struct grant grant) {
    int sent = message_send(connection->socket, reply, TO_CLIENT);
    if (sent && connection->client)
        request_take_back(&pool, &connection->client->holder, grant);
    connection->last_grant = sent ? (struct grant){0} : grant;
    if (sent == -ETOOMANYREFS) {
        struct message refusal = MESSAGE(reply->header.kind);
        refusal.header.status = REPLY_EXHAUSTED;
        sent = message_send(connection->socket, &refusal, TO_CLIENT);
    }
    const uint32_t status = reply->header.status;
    if (sent || (status >= REPLY_WRONG_VERSION && status != REPLY_EXHAUSTED))
        hang_up(connection);
}

/* Serves one request of that socket, or its hang-up. Never blocks. */
static void serve_request(int socket) {
    struct connection *connection = table_find(&server.connections, &socket, sizeof socket);
    if (!connection)
        return;
    take_back_unread(connection);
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
        hang_up(connection);
        return;
    }
    if (request.descriptor_lost && FIRST_TIME())
        log_warn("out of file descriptors, so new clients and extents are refused; raise the hard "
                 "limit on open files");
    struct message reply;
    answer(connection, received, &request, &reply);
    /* First, so that a duplicate's memory is free once the client has let go of it too. */
    if (request.message.descriptor >= 0)
        close(request.message.descriptor);
    if (reply.header.kind == REQUEST_EVICT && reply.header.status == REPLY_OK &&
        pool.closing.count && !connection->eviction_due) {
        connection->evicted = reply.body.evicted;
        connection->eviction_due = pool.now + LONGEST_EVICTION;
        server.evictions++;
    } else {
        deliver(connection, &reply, request.grant);
    }
    if (request.gives_away)
        close(reply.descriptor);
}

/* Answers the evictions whose descriptors are closed by now. */
static void finish_evictions(void) {
    for (struct connection *connection = table_first(&server.connections), *next;
         connection && server.evictions; connection = next) {
        next = table_next(connection);
        if (!connection->eviction_due ||
            (pool.closing.count && pool.now < connection->eviction_due))
            continue;
        connection->eviction_due = 0;
        server.evictions--;
        deliver(connection, &MESSAGE(REQUEST_EVICT, .body.evicted = connection->evicted),
                (struct grant){0});
    }
}

/* When it is due: drops dead clients, and drops connections that never said HELLO. */
static void tend_clients(void) {
    int64_t now = pool.now;
    if (now < server.next_liveness_check)
        return;
    drop_dead_clients(NULL);
    server.liveness_pause =
        MIN(MAX(2 * server.liveness_pause, SHORTEST_LIVENESS_PAUSE), LONGEST_LIVENESS_PAUSE);
    server.next_liveness_check = now + server.liveness_pause;

    for (struct connection *connection = table_first(&server.connections), *next; connection;
         connection = next) {
        next = table_next(connection);
        if (!connection->greeted && now - connection->opened > GREETING_PATIENCE)
            disconnect(connection);
    }
}

static void restock_spares(void) {
    while (server.spare_count < SPARE_DESCRIPTORS) {
        int spare = fcntl(server.signals, F_DUPFD_CLOEXEC, 0);
        if (spare < 0)
            return;
        server.spares[server.spare_count++] = spare;
    }
}

static bool has_free_descriptor(void) {
    const int probe = fcntl(server.signals, F_DUPFD_CLOEXEC, 0);
    if (probe >= 0)
        close(probe);
    return probe >= 0;
}

/* The next request may bring a descriptor, which is lost unless it finds a place. */
static void keep_a_descriptor_free(void) {
    for (restock_spares(); pool.idle && !pool.closing.count && !has_free_descriptor();
         restock_spares())
        pool_evict(&pool, NULL, &(struct evict_request){.bytes = 1});
}

static bool give_up_spare(void) {
    if (!server.spare_count)
        return false;
    close(server.spares[--server.spare_count]);
    return true;
}

/* Until the next inspection. */
static void stop_accepting(void) {
    if (server.accepting)
        epoll_ctl(server.events, EPOLL_CTL_DEL, server.listener->socket, NULL);
    server.accepting = false;
}

static void accept_one(void) {
    int socket = -1;
    do
        socket = accept4(server.listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    while (socket < 0 && (errno == EMFILE || errno == ENFILE) && give_up_spare());
    if (socket < 0) {
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
            stop_accepting();
        return;
    }
    uid_t user = 0;
    bool admitted = listener_admits(server.listener, socket, &user);
    if (!admitted && user != server.last_refused) {
        server.last_refused = user;
        log_warn("refused a process of user %u; --group admits other users", user);
    }
    add_connection(socket, admitted);
}

/* Returns false if another keeper has the lock now. */
static bool inspect_listener(struct failure *failure) {
    if (listener_is_intact(server.listener)) {
        server.failed_inspections = 0;
        return true;
    }
    /* Not at first sight, which would get in the way of an `rm -r` that is still at work. */
    server.failed_inspections = MIN(server.failed_inspections + 1, 3);
    bool wanted = !server.options->leaves_when_empty || table_count(&server.clients) ||
                  table_count(&pool.extents);
    if (server.failed_inspections == 1 || !wanted)
        return true;

    stop_accepting();
    while (give_up_spare())
        continue;
    enum lock_outcome outcome = listener_open(server.listener, failure);
    if (outcome == LOCK_TAKEN) {
        log_warn("the keeper's files in %s were deleted or replaced, and it has made them again",
                 server.listener->path);
        server.failed_inspections = 0;
    } else if (outcome == LOCK_FAILED && server.failed_inspections == 2) {
        log_warn("new clients cannot reach the keeper: %s", failure->text);
    }
    return outcome != LOCK_BUSY;
}

/* Extents that nobody can reach any more are no reason to stay. */
static bool is_needed(void) {
    return !server.options->leaves_when_empty || table_count(&server.clients) ||
           (table_count(&pool.extents) && !server.failed_inspections);
}

static bool serve(struct failure *failure) {
    for (;;) {
        pool_close_waiting(&pool);
        finish_evictions();
        tend_clients();
        pool_expire(&pool);
        if (pool.now >= server.next_inspection) {
            server.next_inspection = pool.now + LISTENER_CHECK_INTERVAL;
            if (!inspect_listener(failure))
                return false;
            if (!server.accepting && server.listener->socket >= 0)
                server.accepting = watch(server.listener->socket);
        }
        if (is_needed())
            server.last_needed = pool.now;
        else if (pool.now - server.last_needed > EMPTY_KEEPER_LINGER)
            return true;
        keep_a_descriptor_free();

        /* One event at a time, since serving it may close the connection of the next. The kernel
         * takes turns between those that are ready. */
        struct epoll_event event;
        int64_t wake =
            MIN(MIN(server.next_inspection, server.next_liveness_check), pool.next_expiry);
        if (pool.closing.count || server.evictions)
            wake = pool.now;
        int ready = epoll_wait(server.events, &event, 1, (int)MAX(wake - pool.now, 0));
        pool.now = clock_now();
        if (ready < 0 && errno != EINTR)
            return fail(failure, "the keeper cannot wait for requests: %m");
        if (ready <= 0)
            continue;
        if (event.data.fd == server.signals)
            return true;
        if (event.data.fd == server.listener->socket)
            accept_one();
        else
            serve_request(event.data.fd);
    }
}

static int open_stop_signals(void) {
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    return signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
}

bool server_run(struct listener *listener, const struct server_options *options,
                struct failure *failure) {
    server.options = options;
    server.listener = listener;
    server.signals = open_stop_signals();
    server.welcome = (struct hello_reply){.keeper = digest_unique_id(),
                                          .seed = digest_host_seed(),
                                          .pid = getpid(),
                                          .release = WEIGHTPOOL_VERSION};
    server.events = epoll_create1(EPOLL_CLOEXEC);
    pool_init(&pool, options->max_idle);
    pool.now = server.last_needed = clock_now();

    bool stopped_cleanly = false;
    if (server.signals >= 0 && server.events >= 0 && watch(server.signals)) {
        restock_spares();
        options->announce();
        stopped_cleanly = serve(failure);
    } else {
        fail(failure, "the keeper cannot start: %m");
    }
    while (give_up_spare())
        continue;
    listener_close(listener);
    for (struct connection *connection; (connection = table_first(&server.connections));)
        disconnect(connection);
    for (struct client *client; (client = table_first(&server.clients));)
        drop_client(client);
    pool_finish(&pool);
    close(server.events);
    close(server.signals);
    return stopped_cleanly;
}
