#include "tests/sim/driver/host/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_KEPT = 1 << 20,
    ROOMY_LIMIT = 1 << 16, // under such a limit nobody misses a few descriptors
};

static _Atomic uint64_t kept_bits[MAX_KEPT / 64];

static bool limit_raise(struct rlimit *before) {
    return getrlimit(RLIMIT_NOFILE, before) == 0 && before->rlim_cur < before->rlim_max &&
           before->rlim_cur < ROOMY_LIMIT &&
           setrlimit(RLIMIT_NOFILE, &(struct rlimit){before->rlim_max, before->rlim_max}) == 0;
}

int descriptor_keep(int descriptor) {
    struct rlimit before;
    if (descriptor >= 0 && limit_raise(&before)) {
        int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, (int)before.rlim_cur);
        setrlimit(RLIMIT_NOFILE, &before);
        if (moved >= 0) {
            close(descriptor);
            descriptor = moved;
        }
    }
    if (descriptor >= 0 && descriptor < MAX_KEPT)
        kept_bits[descriptor / 64] |= UINT64_C(1) << descriptor % 64;
    return descriptor;
}

void descriptor_close(int kept) {
    if (kept < 0)
        return;
    if (kept < MAX_KEPT)
        kept_bits[kept / 64] &= ~(UINT64_C(1) << kept % 64);
    close(kept);
}

void descriptors_close_in_child(void) {
    for (int word = 0; word < MAX_KEPT / 64; word++)
        while (kept_bits[word])
            descriptor_close(word * 64 + __builtin_ctzll(kept_bits[word]));
}

struct envelope {
    struct iovec part;
    struct msghdr header;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void envelope_init(struct envelope *envelope, void *message, size_t size) {
    *envelope = (struct envelope){.part = {message, size}};
    envelope->header = (struct msghdr){.msg_iov = &envelope->part,
                                       .msg_iovlen = 1,
                                       .msg_control = envelope->control,
                                       .msg_controllen = CMSG_LEN(sizeof(int))};
}

bool descriptor_send(int socket, const struct sockaddr_un *to, const void *message, size_t size,
                     int descriptor) {
    struct envelope envelope;
    envelope_init(&envelope, (void *)message, size);
    envelope.header.msg_name = (void *)to;
    envelope.header.msg_namelen = to ? sizeof *to : 0;
    struct cmsghdr control = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(envelope.control, &control, sizeof control);
    memcpy(envelope.control + CMSG_LEN(0), &descriptor, sizeof descriptor);
    ssize_t sent = sendmsg(socket, &envelope.header, MSG_NOSIGNAL);
    // The kernel holds a user's descriptors in flight to the sender's soft limit.
    struct rlimit before;
    if (sent < 0 && errno == ETOOMANYREFS && limit_raise(&before)) {
        sent = sendmsg(socket, &envelope.header, MSG_NOSIGNAL);
        setrlimit(RLIMIT_NOFILE, &before);
    }
    return sent == (ssize_t)size;
}

int descriptor_receive(int socket, void *message, size_t size, int flags) {
    struct envelope envelope;
    envelope_init(&envelope, message, size);
    ssize_t received =
        TEMP_FAILURE_RETRY(recvmsg(socket, &envelope.header, flags | MSG_CMSG_CLOEXEC | MSG_TRUNC));
    struct cmsghdr *control = received < 0 ? NULL : CMSG_FIRSTHDR(&envelope.header);
    if (!control || control->cmsg_type != SCM_RIGHTS || control->cmsg_len != CMSG_LEN(sizeof(int)))
        return -1;
    int descriptor;
    memcpy(&descriptor, CMSG_DATA(control), sizeof descriptor);
    if (received == (ssize_t)size)
        return descriptor;
    close(descriptor);
    return -1;
}
