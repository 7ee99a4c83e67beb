#include "shim/arbiter/protocol.h"

#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shim/base/descriptor.h"

bool gpu_id_parse(const char *text, struct gpu_id *gpu) {
    static const char digits[] = "0123456789abcdef";
    if (strncasecmp(text, "GPU-", 4) == 0 || strncasecmp(text, "MIG-", 4) == 0)
        text += 4;
    *gpu = (struct gpu_id){0};
    size_t count = 0;
    for (; *text; text++) {
        if (*text == '-')
            continue;
        const char *digit = strchr(digits, tolower((unsigned char)*text));
        if (!digit || count == 2 * sizeof gpu->bytes)
            return false;
        gpu->bytes[count / 2] = (uint8_t)(gpu->bytes[count / 2] << 4 | (digit - digits));
        count++;
    }
    return count == 2 * sizeof gpu->bytes;
}

bool gpu_id_equal(struct gpu_id a, struct gpu_id b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

bool gpu_id_selects(struct gpu_id selection, struct gpu_id gpu) {
    return gpu_id_equal(selection, (struct gpu_id){0}) || gpu_id_equal(selection, gpu);
}

struct shape {
    size_t body, item;
};

#define BODY(member) .body = sizeof(((struct message *)0)->body.member)
#define ITEM(member) .item = sizeof(((struct message *)0)->items.member[0])

static const struct shape shapes[][2] = {
    [REQUEST_HELLO] = {{BODY(hello)}, {BODY(welcome)}},
    [REQUEST_PING] = {{BODY(expecting)}, {BODY(pong)}},
    [REQUEST_PREDICT] = {{BODY(predict)}, {BODY(prediction)}},
    [REQUEST_FIND] = {{BODY(find), ITEM(digests)}, {BODY(found), ITEM(digests)}},
    [REQUEST_COVER] = {{BODY(cover), ITEM(digests)}, {ITEM(marks)}},
    [REQUEST_COMMIT] = {{BODY(offer), ITEM(digests)}, {BODY(extent)}},
    [REQUEST_RELEASE] = {{ITEM(extents)}, {0}},
    [REQUEST_WITHDRAW] = {{BODY(polite), ITEM(extents)}, {ITEM(marks)}},
    [REQUEST_USAGE] = {{BODY(gpu)}, {BODY(usage)}},
    [REQUEST_EVICT] = {{BODY(evict)}, {BODY(evicted)}},
    [REQUEST_READY] = {{0}, {0}},
    [REQUEST_TRUSTED] = {{BODY(kernel)}, {ITEM(words)}},
    [REQUEST_TRUST] = {{BODY(kernel), ITEM(words)}, {0}},
    [REQUEST_RECALL] = {{ITEM(digests)}, {ITEM(digests)}},
    [REQUEST_REMEMBER] = {{ITEM(facts)}, {0}},
    [REQUEST_LIST_GPUS] = {{BODY(skip)}, {ITEM(gpus)}},
    [REQUEST_LIST_MODELS] = {{BODY(skip)}, {ITEM(models)}},
    [REQUEST_FORGET_SLOTS] = {{0}, {0}},
    [REQUEST_LIST_HOLDERS] = {{BODY(skip)}, {ITEM(holders)}},
    [REQUEST_IDLE_USERS] = {{BODY(idle_users), ITEM(extents)}, {ITEM(marks)}},
    [REQUEST_BACKUP] = {{BODY(backup)}, {BODY(contents)}},
    [REQUEST_DROP_BACKUP] = {{ITEM(digests)}, {0}},
    [REQUEST_IPC_EXTENT] = {{BODY(ipc)}, {BODY(exported)}},
    [REQUEST_OFFER] = {{BODY(offer), ITEM(digests)}, {BODY(extent)}},
    [REQUEST_WANTED] = {{0}, {ITEM(extents)}},
    [REQUEST_FAULT] = {{BODY(level)}, {0}},
    [REQUEST_LIST_FAULTS] = {{BODY(skip)}, {ITEM(faults)}},
};

union control {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int))];
};

/* A refusal is a bare header. */
static bool find_shape(const struct message *message, enum direction direction,
                       struct shape *shape) {
    const struct message_header *header = &message->header;
    if (direction == TO_CLIENT && header->status >= REPLY_WRONG_VERSION)
        *shape = (struct shape){0};
    else if (header->kind >= REQUEST_HELLO && header->kind < LENGTH(shapes))
        *shape = shapes[header->kind][direction];
    else
        return false;
    return header->count <= (shape->item ? MIN(MAX_ITEMS, sizeof message->items / shape->item) : 0);
}

void message_init(struct message *message, enum request_kind kind) {
    message->header = (struct message_header){PROTOCOL_MAGIC, PROTOCOL_VERSION, kind, 0, 0};
    memset(&message->body, 0, sizeof message->body);
    message->descriptor = -1;
}

void message_put_items(struct message *request, const void *items, size_t count) {
    request->header.count = (uint32_t)count;
    memcpy(&request->items, items, count * shapes[request->header.kind][TO_KEEPER].item);
}

size_t message_get_items(const struct message *reply, void *items) {
    memcpy(items, &reply->items, reply->header.count * shapes[reply->header.kind][TO_CLIENT].item);
    return reply->header.count;
}

int message_send(int socket, const struct message *message, enum direction direction) {
    struct shape shape;
    if (!find_shape(message, direction, &shape))
        return -EPROTO;
    struct iovec parts[] = {{(void *)&message->header, sizeof message->header},
                            {(void *)&message->body, shape.body},
                            {(void *)&message->items, shape.item * message->header.count}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = LENGTH(parts)};
    union control control = {.bytes = {0}};
    if (message->descriptor >= 0) {
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
        control.aligned.cmsg_len = CMSG_LEN(sizeof(int));
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.aligned), &message->descriptor, sizeof(int));
    }
    return sendmsg(socket, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int message_decode(const void *bytes, size_t size, struct message *message,
                   enum direction direction) {
    struct message_header *header = &message->header;
    if (size < sizeof *header)
        return -EPROTO;
    memcpy(header, bytes, sizeof *header);
    if (header->magic != PROTOCOL_MAGIC)
        return -EPROTO;
    if (header->version != PROTOCOL_VERSION)
        return -EPROTONOSUPPORT;
    struct shape shape;
    if (!find_shape(message, direction, &shape) ||
        size != sizeof *header + shape.body + shape.item * header->count)
        return -EPROTO;
    const char *body = (const char *)bytes + sizeof *header;
    memcpy(&message->body, body, shape.body);
    memcpy(&message->items, body + shape.body, shape.item * header->count);
    return 0;
}

/* Alignment leaves room for a second descriptor, which a peer could fill. */
static int take_descriptor(struct msghdr *packet) {
    struct cmsghdr *control = CMSG_FIRSTHDR(packet);
    if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
        return -1;
    int descriptors[2] = {-1, -1};
    memcpy(descriptors, CMSG_DATA(control),
           MIN(sizeof descriptors, control->cmsg_len - CMSG_LEN(0)));
    if (descriptors[1] >= 0)
        close(descriptors[1]);
    return descriptor_raise(descriptors[0]);
}

int message_receive(int socket, struct message *message, enum direction direction) {
    char bytes[sizeof *message];
    union control control;
    struct iovec part = {bytes, sizeof bytes};
    struct msghdr packet = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    message->descriptor = -1;
    ssize_t size = recvmsg(socket, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -errno;
    int descriptor = take_descriptor(&packet);
    int result = size ? message_decode(bytes, (size_t)size, message, direction) : -ECONNRESET;
    if (!result && (packet.msg_flags & MSG_CTRUNC))
        result = -EMFILE;
    if (!result)
        message->descriptor = descriptor;
    else if (descriptor >= 0)
        close(descriptor);
    return result;
}

int message_exchange(int socket, struct message *message, int64_t deadline) {
    uint16_t kind = message->header.kind;
    int result = message_send(socket, message, TO_KEEPER);
    /* Too many of the user's descriptors are in flight, which says nothing about the keeper. */
    if (result == -ETOOMANYREFS) {
        message_init(message, kind);
        message->header.status = REPLY_EXHAUSTED;
        return 0;
    }
    if (result)
        return -EPIPE;
    /* It looks once more after the deadline, since this process may have been the stopped one. */
    while ((result = message_receive(socket, message, TO_CLIENT)) == -EAGAIN) {
        int64_t left = deadline - clock_now();
        if (left <= 0)
            return -ETIMEDOUT;
        poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, (int)MIN(left, SECOND));
    }
    if ((!result || result == -EMFILE) && message->header.kind != kind &&
        message->header.status < REPLY_WRONG_VERSION) {
        if (message->descriptor >= 0)
            close(message->descriptor);
        message->descriptor = -1;
        return -EPROTO;
    }
    return result;
}

bool message_explain(int result, const struct message *reply, const char *path,
                     struct failure *failure) {
    const uint32_t status = result ? REPLY_OK : reply->header.status;
    if (result == -EPROTONOSUPPORT || status == REPLY_WRONG_VERSION)
        return fail(failure,
                    "the keeper in %s is of another version of weightpool: it speaks protocol "
                    "version %u, and " WEIGHTPOOL_VERSION " speaks %d; " OTHER_VERSION_REMEDY,
                    path, reply->header.version, PROTOCOL_VERSION);
    if (result == -ETIMEDOUT)
        return fail(failure, "the keeper in %s did not answer within %d s", path,
                    (int)(REQUEST_DEADLINE / SECOND));
    if (result == -EPIPE || result == -ECONNRESET)
        return fail(failure, "the keeper in %s has gone", path);
    if (status == REPLY_WRONG_USER)
        return fail(failure,
                    "the keeper in %s does not serve user %u (`weightpool keep --group` admits "
                    "others)",
                    path, geteuid());
    if (status == REPLY_EXHAUSTED)
        return fail(failure, "the keeper in %s is out of memory or file descriptors", path);
    errno = result ? -result : EPROTO;
    return fail(failure, "cannot talk to the keeper in %s: %m", path);
}
