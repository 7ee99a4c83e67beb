#include "shim/client/swap_requests.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "shim/base/thread.h"

struct drop {
    uint64_t keeper;
    struct digest contents;
    struct drop *next;
};

static _Atomic uint64_t old_keeper;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct drop *drops;

static enum delivery deliver(struct message *message, uint64_t keeper) {
    if (!keeper || keeper == old_keeper)
        return DELIVERY_REFUSED;
    const enum delivery delivery = client_request(message, &(uint64_t){keeper});
    if (message->header.status == REPLY_MALFORMED) {
        /* It has hung up, and keeps our references for when we are back. */
        old_keeper = keeper;
        client_connect(false, &(struct failure){""});
    }
    return delivery;
}

bool request_idle_users(struct idle_users_request request, const uint64_t *extents, size_t count,
                        uint8_t *users) {
    struct message message;
    message_init(&message, REQUEST_IDLE_USERS);
    message.body.idle_users = request;
    message.header.count = (uint32_t)count;
    memcpy(message.items.extents, extents, count * sizeof *extents);
    if (deliver(&message, client_keeper()) != DELIVERY_ANSWERED || message.header.count != count)
        return false;
    memcpy(users, message.items.marks, count);
    return true;
}

uint64_t request_backup(struct digest contents, int descriptor, int *theirs) {
    const uint64_t keeper = client_keeper();
    struct message message;
    message_init(&message, REQUEST_BACKUP);
    message.body.contents = contents;
    message.descriptor = descriptor;
    const enum delivery delivery = deliver(&message, keeper);
    *theirs = delivery == DELIVERY_ANSWERED ? message.descriptor : -1;
    /* A use that it may have counted must be dropped too, and it ignores one that it has not. */
    return delivery == DELIVERY_UNKNOWN ||
                   (delivery == DELIVERY_ANSWERED && message.header.status != REPLY_ABSENT)
               ? keeper
               : 0;
}

void request_drop_backup(uint64_t keeper, struct digest contents) {
    struct drop *drop = keeper ? malloc(sizeof *drop) : NULL;
    if (!drop)
        return;
    *drop = (struct drop){keeper, contents, NULL};
    MUTEX_SCOPE(&mutex);
    LL_PREPEND(drops, drop);
}

void request_flush_backups(void) {
    MUTEX_SCOPE(&mutex);
    while (drops) {
        struct drop *drop = drops;
        struct message message;
        message_init(&message, REQUEST_DROP_BACKUP);
        message.header.count = 1;
        message.items.digests[0] = drop->contents;
        if (deliver(&message, drop->keeper) == DELIVERY_REFUSED && !client_is_connected())
            return;
        drops = drop->next;
        free(drop);
    }
}
