#include "shim/cli/metrics/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netdb.h>
#include <signal.h>
#include <sys/resource.h>

#include "shim/cli/cli.h"

#define LARGEST_HEADERS (8 * KIB)
#define LARGEST_BACKLOG (64 * KIB) /* received, and not parsed yet */
#define SILENCE_SECONDS 5

static void answer(struct evhttp_request *request, void *argument) {
    const struct http_page *page = argument;
    size_t size = 0;
    char *text = page->render(&size);
    if (evbuffer_add(evhttp_request_get_output_buffer(request), text, size) == 0) {
        struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
        evhttp_add_header(headers, "Content-Type", page->content_type);
        /* Or one client could queue any number of requests. */
        evhttp_add_header(headers, "Connection", "close");
        evhttp_send_reply(request, HTTP_OK, "OK", NULL);
    } else {
        evhttp_send_error(request, HTTP_INTERNAL, NULL);
    }
    free(text);
}

/* libevent limits headers and bodies, but not a chunk's first line or what follows a request. */
static void cut_off_flood(struct evbuffer *input, const struct evbuffer_cb_info *change,
                          void *connection) {
    if (!change->n_added || evbuffer_get_length(input) <= LARGEST_BACKLOG)
        return;
    /* libevent sees the end and closes the socket, which then resets the client. */
    const int client = bufferevent_getfd(connection);
    const struct linger reset = {.l_onoff = 1};
    (void)setsockopt(client, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    (void)shutdown(client, SHUT_RDWR);
}

static struct bufferevent *make_connection(struct event_base *base, void *unused) {
    (void)unused;
    struct bufferevent *connection = bufferevent_socket_new(base, -1, 0);
    if (!connection ||
        !evbuffer_add_cb(bufferevent_get_input(connection), cut_off_flood, connection))
        cli_die("out of memory");
    return connection;
}

static void resume_accepting(evutil_socket_t unused, short events, void *listener) {
    (void)unused, (void)events;
    evconnlistener_enable(listener);
}

/* Out of descriptors, libevent would try again without end. Silent clients soon give some back. */
static void pause_accepting(struct evconnlistener *listener, void *unused) {
    (void)unused;
    cli_warn("cannot accept a connection: %m");
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting,
                        listener, &(struct timeval){.tv_sec = 1}) == 0)
        evconnlistener_disable(listener);
}

static struct evconnlistener *listen_on(struct event_base *base, const char *host,
                                        const char *port) {
    struct addrinfo *address = NULL;
    int error = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address);
    if (error)
        cli_die("cannot listen on %s: %s", host, gai_strerror(error));
    struct evconnlistener *listener = evconnlistener_new_bind(
        base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        SOMAXCONN, address->ai_addr, (int)address->ai_addrlen);
    if (!listener)
        cli_die("cannot listen on port %s of %s: %m", port, host);
    freeaddrinfo(address);
    evconnlistener_set_error_cb(listener, pause_accepting);
    return listener;
}

/* The port may have been 0, for any free one. */
static void announce(struct evconnlistener *listener, const char *path) {
    struct sockaddr_storage storage = {0};
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getsockname(evconnlistener_get_fd(listener), address, &size) != 0 ||
        getnameinfo(address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        cli_die("cannot tell where the server listens: %m");
    const bool is_ipv6 = storage.ss_family == AF_INET6;
    cli_warn("serving http://%s%s%s:%s%s", is_ipv6 ? "[" : "", host, is_ipv6 ? "]" : "", port,
             path);
}

static void stop(evutil_socket_t number, short events, void *base) {
    (void)number, (void)events;
    event_base_loopbreak(base);
}

/* A container's first process ignores a signal for which it has no handler. */
static struct event *stop_on(struct event_base *base, int number) {
    struct event *event = evsignal_new(base, number, stop, base);
    if (!event || evsignal_add(event, NULL) != 0)
        cli_die("cannot handle signals: %m");
    return event;
}

void http_serve(const char *host, const char *port, const struct http_page *page) {
    signal(SIGPIPE, SIG_IGN);
    struct rlimit descriptors; /* each client takes one */
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        (void)setrlimit(RLIMIT_NOFILE,
                        &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
    struct event_base *base = event_base_new();
    struct evhttp *server = base ? evhttp_new(base) : NULL;
    if (!server || evhttp_set_cb(server, page->path, answer, (void *)page) != 0)
        cli_die("cannot start the HTTP server: %m");
    evhttp_set_allowed_methods(server, EVHTTP_REQ_GET);
    evhttp_set_max_headers_size(server, LARGEST_HEADERS);
    evhttp_set_max_body_size(server, 0);
    evhttp_set_timeout(server, SILENCE_SECONDS);
    evhttp_set_bevcb(server, make_connection, NULL);

    struct evconnlistener *listener = listen_on(base, host, port);
    if (!evhttp_bind_listener(server, listener))
        cli_die("out of memory");
    struct event *terminate = stop_on(base, SIGTERM), *interrupt = stop_on(base, SIGINT);
    announce(listener, page->path);
    if (event_base_dispatch(base) != 0)
        cli_die("the HTTP server failed: %m");
    event_free(terminate);
    event_free(interrupt);
    evhttp_free(server);
    event_base_free(base);
}
