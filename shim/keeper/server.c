#include "shim/keeper/server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shim/keeper/clients.h"
#include "shim/keeper/faults.h"
#include "shim/rules/thresholds.h"

/* Descriptors that extents cannot take, so that a full keeper can still say so, be told to evict,
 * and mend its directory. */
#define SPARE_DESCRIPTORS 4

struct server {
    const struct server_options *options;
    struct listener *listener;
    struct pool pool;
    struct clients clients;
    int signals;
    int spares[SPARE_DESCRIPTORS], spare_count;
    bool accepting;
    int failed_inspections; /* in a row */
    int64_t next_inspection, last_needed;
    uid_t last_refused;
};

static void restock_spares(struct server *server) {
    while (server->spare_count < SPARE_DESCRIPTORS) {
        int spare = fcntl(server->signals, F_DUPFD_CLOEXEC, 0);
        if (spare < 0)
            return;
        server->spares[server->spare_count++] = spare;
    }
}

static bool has_free_descriptor(const struct server *server) {
    const int probe = fcntl(server->signals, F_DUPFD_CLOEXEC, 0);
    if (probe >= 0)
        close(probe);
    return probe >= 0;
}

/* The next request may bring a descriptor, which is lost unless it finds a place. */
static void keep_a_descriptor_free(struct server *server) {
    struct pool *pool = &server->pool;
    for (restock_spares(server); pool->idle && !pool->closing.count && !has_free_descriptor(server);
         restock_spares(server))
        pool_evict(pool, NULL, &(struct evict_request){.bytes = 1});
}

static bool give_up_spare(struct server *server) {
    if (!server->spare_count)
        return false;
    close(server->spares[--server->spare_count]);
    return true;
}

static bool watch(const struct server *server, int descriptor) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = descriptor};
    return epoll_ctl(server->clients.events, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

/* Until the next inspection. */
static void stop_accepting(struct server *server) {
    if (server->accepting)
        epoll_ctl(server->clients.events, EPOLL_CTL_DEL, server->listener->socket, NULL);
    server->accepting = false;
}

static void accept_one(struct server *server) {
    int socket = -1;
    do
        socket = accept4(server->listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    while (socket < 0 && (errno == EMFILE || errno == ENFILE) && give_up_spare(server));
    if (socket < 0) {
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
            stop_accepting(server);
        return;
    }
    uid_t user = 0;
    bool admitted = listener_admits(server->listener, socket, &user);
    if (!admitted && user != server->last_refused) {
        server->last_refused = user;
        log_warn("refused a process of user %u; --group admits other users", user);
    }
    clients_add(&server->clients, socket, admitted);
}

/* Returns false if another keeper has the lock now. */
static bool inspect_listener(struct server *server, struct failure *failure) {
    if (listener_is_intact(server->listener)) {
        server->failed_inspections = 0;
        return true;
    }
    /* Not at first sight, which would get in the way of an `rm -r` that is still at work. */
    server->failed_inspections = MIN(server->failed_inspections + 1, 3);
    bool wanted = !server->options->leaves_when_empty || table_count(&server->clients.by_name) ||
                  table_count(&server->pool.extents);
    if (server->failed_inspections == 1 || !wanted)
        return true;

    stop_accepting(server);
    while (give_up_spare(server))
        continue;
    enum lock_outcome outcome = listener_open(server->listener, failure);
    if (outcome == LOCK_TAKEN) {
        log_warn("the keeper's files in %s were deleted or replaced, and it has made them again",
                 server->listener->path);
        server->failed_inspections = 0;
    } else if (outcome == LOCK_FAILED && server->failed_inspections == 2) {
        log_warn("new clients cannot reach the keeper: %s", failure->text);
    }
    return outcome != LOCK_BUSY;
}

/* Extents that nobody can reach any more are no reason to stay. */
static bool is_needed(const struct server *server) {
    return !server->options->leaves_when_empty || table_count(&server->clients.by_name) ||
           (table_count(&server->pool.extents) && !server->failed_inspections);
}

static bool serve(struct server *server, struct failure *failure) {
    struct pool *pool = &server->pool;
    for (;;) {
        closing_take_turn(&pool->closing);
        clients_finish_evictions(&server->clients);
        clients_tend(&server->clients);
        pool_expire(pool);
        faults_expire(pool);
        if (pool->now >= server->next_inspection) {
            server->next_inspection = pool->now + LISTENER_CHECK_INTERVAL;
            if (!inspect_listener(server, failure))
                return false;
            if (!server->accepting && server->listener->socket >= 0)
                server->accepting = watch(server, server->listener->socket);
        }
        if (is_needed(server))
            server->last_needed = pool->now;
        else if (pool->now - server->last_needed > EMPTY_KEEPER_LINGER)
            return true;
        keep_a_descriptor_free(server);

        /* One event at a time, since serving it may close the connection of the next. The kernel
         * takes turns between those that are ready. */
        struct epoll_event event;
        int64_t wake = MIN(MIN(server->next_inspection, server->clients.next_liveness_check),
                           pool->next_expiry);
        if (pool->closing.count || server->clients.evictions)
            wake = pool->now;
        int ready = epoll_wait(server->clients.events, &event, 1, (int)MAX(wake - pool->now, 0));
        pool->now = clock_now();
        if (ready < 0 && errno != EINTR)
            return fail(failure, "the keeper cannot wait for requests: %m");
        if (ready <= 0)
            continue;
        if (event.data.fd == server->signals)
            return true;
        if (event.data.fd == server->listener->socket)
            accept_one(server);
        else
            clients_serve(&server->clients, event.data.fd);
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
    struct server server = {
        .options = options, .listener = listener, .signals = open_stop_signals()};
    pool_init(&server.pool, options->max_idle);
    server.pool.now = server.last_needed = clock_now();
    server.clients = (struct clients){.pool = &server.pool,
                                      .welcome = {.keeper = digest_unique_id(),
                                                  .seed = digest_host_seed(),
                                                  .pid = getpid(),
                                                  .release = WEIGHTPOOL_VERSION},
                                      .events = epoll_create1(EPOLL_CLOEXEC)};

    bool stopped_cleanly = false;
    if (server.signals >= 0 && server.clients.events >= 0 && watch(&server, server.signals)) {
        restock_spares(&server);
        options->announce();
        stopped_cleanly = serve(&server, failure);
    } else {
        fail(failure, "the keeper cannot start: %m");
    }
    while (give_up_spare(&server))
        continue;
    listener_close(listener);
    clients_finish(&server.clients);
    pool_finish(&server.pool);
    close(server.clients.events);
    close(server.signals);
    return stopped_cleanly;
}
