#include "shim/client/visit.h"

#include <unistd.h>

#include "shim/arbiter/directory.h"
#include "shim/arbiter/message.h"
#include "shim/rules/thresholds.h"

static bool ask(int socket, struct message *message, int64_t deadline) {
    return message_exchange(socket, message, deadline) == 0 && message->header.status == REPLY_OK;
}

struct usage_reply visit_usage(const char *path, struct digest model, struct gpu_id gpu) {
    struct usage_reply usage = {.since_death = FOREVER};
    struct failure ignored;
    struct directory directory;
    if (!directory_open(&directory, path, false, &ignored))
        return usage;
    const int socket = directory_connect(&directory, &ignored);
    directory_close(&directory);
    if (socket < 0)
        return usage;

    const int64_t deadline = clock_now() + VISIT_DEADLINE;
    struct message message;
    message_init(&message, REQUEST_HELLO);
    message.body.hello.model = model;
    if (ask(socket, &message, deadline)) {
        message_init(&message, REQUEST_USAGE);
        message.body.gpu = gpu;
        if (ask(socket, &message, deadline))
            usage = message.body.usage;
    }
    close(socket);
    return usage;
}
