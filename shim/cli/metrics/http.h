/* An HTTP server of one page, in which no client can hold up another. */
#pragma once

#include <stddef.h>

struct http_page {
    const char *path, *content_type;
    char *(*render)(size_t *size); /* the server frees the text */
};

/* Says where it listens, and serves until SIGTERM or SIGINT. Exits if it cannot listen. */
void http_serve(const char *host, const char *port, const struct http_page *page);
