#include "shim/client/requests.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/thread.h"

/* What is given back waits here, so that it travels together and outlasts a keeper that hangs for a
 * while. */
static struct returns {
    enum request_kind kind;
    size_t item_size;
    uint64_t keeper;
    char *items;
    size_t count, capacity;
} releases = {REQUEST_RELEASE, .item_size = sizeof(uint64_t)},
  ended_offers = {REQUEST_WITHDRAW, .item_size = sizeof(uint64_t)},
  drops = {REQUEST_DROP_BACKUP, .item_size = sizeof(struct digest)};
static pthread_mutex_t returning = PTHREAD_MUTEX_INITIALIZER;

static bool ask(struct message *message) {
    return client_request(message, &(uint64_t){0}) == DELIVERY_ANSWERED &&
           message->header.status == REPLY_OK;
}

static void add_items(struct message *message, const void *items, size_t count, size_t item_size) {
    message->header.count = (uint32_t)count;
    memcpy(&message->items, items, count * item_size);
}

bool request_ping(bool expecting, struct ping_reply *reply) {
    struct message message;
    message_init(&message, REQUEST_PING);
    message.body.ping.expecting = expecting;
    if (!ask(&message))
        return false;
    *reply = message.body.pong;
    return true;
}

struct predict_reply request_predict(struct gpu_id gpu, uint64_t allocation_size, uint64_t known) {
    struct message message;
    message_init(&message, REQUEST_PREDICT);
    message.body.predict = (struct predict_request){gpu, allocation_size, known};
    return ask(&message) ? message.body.prediction : (struct predict_reply){0};
}

/* Skipping a copy rests on this, so the keeper's word is not taken for it. */
static bool is_match(const struct find_request *request, const struct digest *digests,
                     const struct message *reply) {
    const struct find_reply *found = &reply->body.found;
    if (reply->descriptor < 0 || found->first < request->window.first ||
        found->first > request->need_first || found->end < request->need_end ||
        found->end > request->window.end || reply->header.count != found->end - found->first)
        return false;
    for (uint32_t page = found->first; page < found->end; page++) {
        struct digest ours = digests[page - request->window.first];
        if (digest_known(ours) && !digest_equal(ours, reply->items.digests[page - found->first]))
            return false;
    }
    return true;
}

static bool can_be_taken(const struct find_request *request, const struct message *reply) {
    const struct find_reply *found = &reply->body.found;
    return reply->descriptor >= 0 && request->window.first <= found->first &&
           found->first <= request->need_first && request->need_end <= found->end &&
           found->end <= request->window.end &&
           found->pages * request->window.page_size <= CELL_SIZE &&
           (uint64_t)found->skipped_pages + found->end - found->first <= found->pages;
}

struct find_reply request_find(const struct find_request *request, struct digest *digests,
                               struct found *found) {
    const struct place *window = &request->window;
    struct message message;
    message_init(&message, REQUEST_FIND);
    message.body.find = *request;
    add_items(&message, digests, window->end - window->first, sizeof *digests);
    *found = (struct found){.first = window->first, .end = window->end, .descriptor = -1};
    uint64_t keeper = 0;
    if (client_request(&message, &keeper) != DELIVERY_ANSWERED)
        return (struct find_reply){.outcome = FOUND_NOTHING};
    struct find_reply reply = message.body.found;
    const struct reference reference = {keeper, reply.extent};
    if ((reply.outcome == FOUND_SEALED && is_match(request, digests, &message)) ||
        (reply.outcome == FOUND_IDLE && can_be_taken(request, &message))) {
        *found = (struct found){reference, reply.first, reply.end, message.descriptor};
        memcpy(digests, message.items.digests, message.header.count * sizeof *digests);
        return reply;
    }
    if (message.descriptor >= 0)
        close(message.descriptor);
    if (reply.outcome <= FOUND_IDLE) {
        request_release(reference);
    } else if (reply.first <= request->anchor && request->anchor < reply.end) {
        found->first = MAX(reply.first, window->first);
        found->end = MIN(reply.end, window->end);
    }
    reply.outcome = reply.outcome == FOUND_OFFERED ? FOUND_OFFERED : FOUND_NOTHING;
    return reply;
}

bool request_cover(const struct cover_request *request, const struct digest *digests,
                   uint8_t *marks) {
    const size_t count = request->place.end - request->place.first;
    struct message message;
    message_init(&message, REQUEST_COVER);
    message.body.cover = *request;
    add_items(&message, digests, count, sizeof *digests);
    if (!ask(&message) || message.header.count != count)
        return false;
    memcpy(marks, message.items.marks, count);
    return true;
}

enum commit_outcome request_commit(const struct offer_request *request,
                                   const struct digest *digests, int descriptor,
                                   struct found *found) {
    struct message message;
    message_init(&message, REQUEST_COMMIT);
    message.body.offer = *request;
    message.descriptor = descriptor;
    add_items(&message, digests, request->place.end - request->place.first, sizeof *digests);
    uint64_t keeper = 0;
    enum delivery delivery = client_request(&message, &keeper);
    if (delivery != DELIVERY_ANSWERED || message.header.status == REPLY_ABSENT)
        return delivery == DELIVERY_UNKNOWN && descriptor >= 0 ? COMMIT_LOST : COMMIT_DECLINED;
    *found = (struct found){{keeper, message.body.offered.extent},
                            request->place.first,
                            request->place.end,
                            message.descriptor};
    return message.header.status == REPLY_DUPLICATE ? COMMIT_DUPLICATE : COMMIT_STORED;
}

static enum delivery give_back(const struct returns *returns, const void *items, size_t count) {
    struct message message;
    message_init(&message, returns->kind);
    add_items(&message, items, count, returns->item_size);
    return client_request(&message, &(uint64_t){returns->keeper});
}

static void give_back_later(struct returns *returns, uint64_t keeper, const void *item) {
    if (!keeper || keeper != client_keeper())
        return;
    MUTEX_SCOPE(&returning);
    if (returns->keeper != keeper)
        returns->count = 0;
    returns->keeper = keeper;
    if (array_make_room(&returns->items, returns->count, &returns->capacity, returns->item_size))
        memcpy(returns->items + returns->count++ * returns->item_size, item, returns->item_size);
    else
        give_back(returns, item, 1);
}

static void flush(struct returns *returns) {
    while (returns->count) {
        const size_t count = MIN(returns->count, MAX_ITEMS), first = returns->count - count;
        /* One that may have arrived is never sent again: it could take a newer reference. */
        if (give_back(returns, returns->items + first * returns->item_size, count) ==
            DELIVERY_REFUSED)
            break;
        returns->count = first;
    }
}

void request_release(struct reference reference) {
    give_back_later(&releases, reference.keeper, &reference.extent);
}

struct reference request_offer(const struct offer_request *request, const struct digest *digests,
                               int descriptor) {
    struct message message;
    message_init(&message, REQUEST_OFFER);
    message.body.offer = *request;
    message.descriptor = descriptor;
    add_items(&message, digests, request->place.end - request->place.first, sizeof *digests);
    uint64_t keeper = 0;
    return client_request(&message, &keeper) == DELIVERY_ANSWERED &&
                   message.header.status == REPLY_OK
               ? (struct reference){keeper, message.body.offered.extent}
               : (struct reference){0};
}

void request_end_offer(struct reference reference) {
    give_back_later(&ended_offers, reference.keeper, &reference.extent);
}

size_t request_wanted(uint64_t *ids) {
    struct message message;
    message_init(&message, REQUEST_WANTED);
    if (!ask(&message))
        return 0;
    memcpy(ids, message.items.extents, message.header.count * sizeof *ids);
    return message.header.count;
}

void request_fault(enum fault_level level) {
    struct message message;
    message_init(&message, REQUEST_FAULT);
    message.body.fault.level = level;
    ask(&message);
}

void request_flush_releases(void) {
    MUTEX_SCOPE(&returning);
    flush(&ended_offers);
    flush(&releases);
    flush(&drops);
}

void request_withdraw(uint64_t keeper, const uint64_t *extents, size_t count, bool polite,
                      uint8_t *withdrawn) {
    request_flush_releases();
    struct message message;
    message_init(&message, REQUEST_WITHDRAW);
    message.body.withdraw.polite = polite;
    add_items(&message, extents, count, sizeof *extents);
    if (keeper && client_request(&message, &keeper) == DELIVERY_ANSWERED &&
        message.header.count == count)
        memcpy(withdrawn, message.items.marks, count);
    else
        memset(withdrawn, 0, count);
}

struct usage_reply request_usage(struct gpu_id gpu) {
    request_flush_releases();
    struct message message;
    message_init(&message, REQUEST_USAGE);
    message.body.gpu = gpu;
    return ask(&message) ? message.body.usage : (struct usage_reply){.since_death = FOREVER};
}

uint64_t request_evict(struct gpu_id gpu, uint64_t bytes) {
    struct message message;
    message_init(&message, REQUEST_EVICT);
    message.body.evict = (struct evict_request){.gpu = gpu, .bytes = bytes};
    return ask(&message) ? message.body.evicted.bytes : 0;
}

void request_evict_own(void) {
    request_flush_releases();
    struct message message;
    message_init(&message, REQUEST_EVICT);
    message.body.evict = (struct evict_request){.bytes = UINT64_MAX, .only_own = true};
    ask(&message);
}

bool request_ready(void) {
    request_flush_releases();
    struct message message;
    message_init(&message, REQUEST_READY);
    return ask(&message);
}

size_t request_trusted_slots(struct digest kernel, uint16_t *words) {
    struct message message;
    message_init(&message, REQUEST_TRUSTED);
    message.body.kernel = kernel;
    if (!ask(&message))
        return 0;
    memcpy(words, message.items.words, message.header.count * sizeof *words);
    return message.header.count;
}

bool request_trust_slots(struct digest kernel, const uint16_t *words, size_t count) {
    struct message message;
    message_init(&message, REQUEST_TRUST);
    message.body.kernel = kernel;
    add_items(&message, words, count, sizeof *words);
    return ask(&message);
}

bool request_recall(struct digest *digests, size_t count) {
    struct message message;
    message_init(&message, REQUEST_RECALL);
    add_items(&message, digests, count, sizeof *digests);
    if (!ask(&message) || message.header.count != count)
        return false;
    memcpy(digests, message.items.digests, count * sizeof *digests);
    return true;
}

void request_remember(const struct file_fact *facts, size_t count) {
    struct message message;
    message_init(&message, REQUEST_REMEMBER);
    add_items(&message, facts, count, sizeof *facts);
    ask(&message);
}

bool request_idle_users(struct idle_users_request request, const uint64_t *extents, size_t count,
                        uint8_t *users) {
    struct message message;
    message_init(&message, REQUEST_IDLE_USERS);
    message.body.idle_users = request;
    add_items(&message, extents, count, sizeof *extents);
    if (!ask(&message) || message.header.count != count)
        return false;
    memcpy(users, message.items.marks, count);
    return true;
}

uint64_t request_backup(struct backup_request backup, int descriptor, int *theirs) {
    uint64_t keeper = 0;
    struct message message;
    message_init(&message, REQUEST_BACKUP);
    message.body.backup = backup;
    message.descriptor = descriptor;
    const enum delivery delivery = client_request(&message, &keeper);
    *theirs = delivery == DELIVERY_ANSWERED ? message.descriptor : -1;
    /* The keeper takes back a use whose reply was not read. */
    return delivery == DELIVERY_ANSWERED && message.header.status != REPLY_ABSENT ? keeper : 0;
}

void request_drop_backup(uint64_t keeper, struct digest contents) {
    give_back_later(&drops, keeper, &contents);
}
