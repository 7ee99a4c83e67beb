// Any bytes from one client of the metrics' server, which runs in this process. The next client
// must still get its page. libevent is not instrumented, so only the seeds guide the search there.
#include "tests/fuzz/fuzz.h"

#include <netinet/in.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <unistd.h>

#include "shim/cli/metrics/http.h"

static struct sockaddr_in address;
static sem_t listening;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
int __real_listen(int listener, int backlog);
int __wrap_listen(int listener, int backlog);

// Learns which port the server got.
int __wrap_listen(int listener, int backlog) {
    assert(__real_listen(listener, backlog) == 0);
    assert(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    return sem_post(&listening);
}
// NOLINTEND(bugprone-reserved-identifier)

static char *render(size_t *size) {
    *size = strlen("the page");
    return strdup("the page");
}

static void *serve(void *unused) {
    (void)unused;
    http_serve("127.0.0.1", "0", &(struct http_page){"/metrics", "text/plain", render});
    _exit(EXIT_SUCCESS); // it has taken the signal that was to end the fuzzer
}

// Returns the start of the answer. The server may hang up before it has read everything.
static const char *ask(const void *request, size_t size, bool hangs_up) {
    static char answer[4096];
    const int client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert(connect(client, (struct sockaddr *)&address, sizeof address) == 0);
    send(client, request, size, MSG_NOSIGNAL);
    if (hangs_up)
        shutdown(client, SHUT_WR);
    const ssize_t length = recv(client, answer, sizeof answer - 1, MSG_WAITALL);
    answer[length > 0 ? length : 0] = '\0';
    // A reset leaves no port waiting.
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
    close(client);
    return answer;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char plain[] = "GET /metrics HTTP/1.0\r\n\r\n";
    static pthread_t server;
    if (!server)
        assert(!sem_init(&listening, 0, 0) && !pthread_create(&server, NULL, serve, NULL) &&
               !sem_wait(&listening));
    const char *answer = ask(bytes, size, true);
    assert(!*answer || strncmp(answer, "HTTP/", strlen("HTTP/")) == 0);
    assert(strstr(ask(plain, strlen(plain), false), "the page"));
    return 0;
}
