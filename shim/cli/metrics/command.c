/* `weightpool metrics`. */
#include <stdio.h>
#include <string.h>

#include "shim/cli/metrics/http.h"
#include "shim/cli/status/status.h"

#define DEFAULT_HOST "127.0.0.1"
#define DEFAULT_PORT "9478"

struct address {
    char host[256], port[sizeof "65535"];
};

/* "HOST:PORT", "[IPV6]:PORT", ":PORT" or "PORT". */
static bool parse_address(const char *value, struct address *address) {
    char *host = address->host;
    if (!value_trim(value, host, sizeof address->host))
        return false;
    char *colon = strrchr(host, ':');
    const char *port = colon ? colon + 1 : host;
    const size_t digits = strspn(port, "0123456789");
    if (!digits || port[digits] || digits >= sizeof address->port ||
        strtoul(port, NULL, 10) > UINT16_MAX)
        return false;
    memcpy(address->port, port, digits + 1);

    const size_t length = colon ? (size_t)(colon - host) : 0;
    host[length] = '\0';
    if (!length) {
        memcpy(host, DEFAULT_HOST, sizeof DEFAULT_HOST);
    } else if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        memmove(host, host + 1, length - 2);
        host[length - 2] = '\0';
    } else if (strpbrk(host, ":[]/")) {
        return false;
    }
    return true;
}

/* A scraper sees only that the keeper is down, so the cause goes to stderr, once. */
static void report_change(bool well, const struct failure *failure) {
    static struct failure last;
    if (!well && strcmp(last.text, failure->text) != 0)
        cli_warn("%s", failure->text);
    last = well ? (struct failure){""} : *failure;
}

/* What `status --prometheus` prints. glibc lets a program assign to stdout. */
static char *render_metrics(size_t *size) {
    struct snapshot snapshot;
    struct failure failure;
    report_change(snapshot_take(&snapshot, &failure), &failure);
    struct cards cards;
    cards_measure(&cards);
    status_add_swapped_models(&snapshot);
    char *text = NULL;
    FILE *page = open_memstream(&text, size), *output = stdout;
    if (!page)
        cli_die("out of memory");
    stdout = page;
    status_print_metrics(&snapshot, &cards);
    stdout = output;
    if (fclose(page) != 0)
        cli_die("out of memory");
    snapshot_finish(&snapshot);
    return text;
}

static int metrics(struct cli_arguments *arguments) {
    static const struct http_page page = {"/metrics", "text/plain; version=0.0.4; charset=utf-8",
                                          render_metrics};
    struct address address = {DEFAULT_HOST, DEFAULT_PORT};
    while (cli_next_option(arguments) >= 0)
        if (!parse_address(arguments->value, &address))
            cli_bad_value(arguments, "ADDRESS:PORT or PORT, such as 0.0.0.0:" DEFAULT_PORT
                                     " or [::1]:" DEFAULT_PORT);
    http_serve(address.host, address.port, &page);
    return EXIT_SUCCESS;
}

static const struct cli_option options[] = {
    {"listen", "ADDRESS:PORT", "where to serve (default: " DEFAULT_HOST ":" DEFAULT_PORT ")"},
    {0},
};

const struct cli_command metrics_command = {
    .name = "metrics",
    .summary = "serve the pool's metrics to Prometheus",
    .description =
        "Serves what `status --prometheus` prints at /metrics, until SIGTERM or SIGINT.\n"
        "A port alone is on loopback. Whoever can connect can read the models' names.\n",
    .examples = "  weightpool metrics\n"
                "  weightpool metrics --listen 0.0.0.0:" DEFAULT_PORT "\n",
    .options = options,
    .run = metrics,
};
