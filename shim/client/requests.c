#include "shim/client/requests.h"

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

/* For a request whose reply has an item for each of its own. */
static bool ask_about_each(struct message *message, const void *items, size_t count,
                           void *answers) {
    message_put_items(message, items, count);
    if (!ask(message) || message->header.count != count)
        return false;
    message_get_items(message, answers);
    return true;
}

bool request_ping(bool expecting, struct ping_reply *reply) {
    struct message message = MESSAGE(REQUEST_PING, .body.expecting = expecting);
    if (!ask(&message))
        return false;
    *reply = message.body.pong;
    return true;
}

struct predict_reply request_predict(struct gpu_id gpu, uint64_t allocation_size, uint64_t known) {
    struct message message =
        MESSAGE(REQUEST_PREDICT, .body.predict = {gpu, allocation_size, known});
    return ask(&message) ? message.body.prediction : (struct predict_reply){0};
}

/* Skipping a copy rests on this, so the keeper's word is not taken for it. */
static bool is_usable(const struct find_request *request, const struct digest *digests,
                      const struct message *reply) {
    const struct find_reply *found = &reply->body.found;
    if (reply->descriptor < 0 || !find_fits(request, found->first, found->end))
        return false;
    const uint32_t count = found->end - found->first;
    if (found->outcome == FOUND_IDLE)
        return !reply->header.count && found->pages * request->window.page_size <= CELL_SIZE &&
               (uint64_t)found->skipped_pages + count <= found->pages;
    if (found->outcome != FOUND_SEALED || reply->header.count != count)
        return false;
    const struct digest *ours = digests + (found->first - request->window.first);
    for (uint32_t i = 0; i < count; i++)
        if (digest_known(ours[i]) && !digest_equal(ours[i], reply->items.digests[i]))
            return false;
    return true;
}

struct find_reply request_find(const struct find_request *request, struct digest *digests,
                               struct found *found) {
    const struct place *window = &request->window;
    struct message message = MESSAGE(REQUEST_FIND, .body.find = *request);
    message_put_items(&message, digests, place_pages(window));
    *found = (struct found){.first = window->first, .end = window->end, .descriptor = -1};
    uint64_t keeper = 0;
    if (client_request(&message, &keeper) != DELIVERY_ANSWERED)
        return (struct find_reply){.outcome = FOUND_NOTHING};
    struct find_reply reply = message.body.found;
    const struct reference reference = {keeper, reply.extent};
    if (is_usable(request, digests, &message)) {
        *found = (struct found){reference, reply.first, reply.end, message.descriptor};
        message_get_items(&message, digests);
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
    struct message message = MESSAGE(REQUEST_COVER, .body.cover = *request);
    return ask_about_each(&message, digests, place_pages(&request->place), marks);
}

static enum commit_outcome send_extent(enum request_kind kind, const struct offer_request *request,
                                       const struct digest *digests, int descriptor,
                                       struct found *found) {
    const struct place *place = &request->place;
    struct message message = MESSAGE(kind, .body.offer = *request);
    message.descriptor = descriptor;
    message_put_items(&message, digests, place_pages(place));
    uint64_t keeper = 0;
    enum delivery delivery = client_request(&message, &keeper);
    if (delivery != DELIVERY_ANSWERED)
        return delivery == DELIVERY_UNKNOWN && descriptor >= 0 ? COMMIT_LOST : COMMIT_DECLINED;
    if (message.header.status == REPLY_ABSENT)
        return descriptor >= 0 ? COMMIT_OVERTAKEN : COMMIT_DECLINED;
    *found =
        (struct found){{keeper, message.body.extent}, place->first, place->end, message.descriptor};
    return message.header.status == REPLY_DUPLICATE ? COMMIT_DUPLICATE : COMMIT_STORED;
}

enum commit_outcome request_commit(const struct offer_request *request,
                                   const struct digest *digests, int descriptor,
                                   struct found *found) {
    return send_extent(REQUEST_COMMIT, request, digests, descriptor, found);
}

static enum delivery give_back(const struct returns *returns, const void *items, size_t count) {
    struct message message = MESSAGE(returns->kind);
    message_put_items(&message, items, count);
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
    struct found found = {0};
    return send_extent(REQUEST_OFFER, request, digests, descriptor, &found) == COMMIT_STORED
               ? found.reference
               : (struct reference){0};
}

void request_end_offer(struct reference reference) {
    give_back_later(&ended_offers, reference.keeper, &reference.extent);
}

size_t request_wanted(uint64_t *ids) {
    struct message message = MESSAGE(REQUEST_WANTED);
    return ask(&message) ? message_get_items(&message, ids) : 0;
}

void request_fault(enum fault_level level) {
    ask(&MESSAGE(REQUEST_FAULT, .body.level = level));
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
    struct message message = MESSAGE(REQUEST_WITHDRAW, .body.polite = polite);
    message_put_items(&message, extents, count);
    if (keeper && client_request(&message, &keeper) == DELIVERY_ANSWERED &&
        message.header.count == count)
        memcpy(withdrawn, message.items.marks, count);
    else
        memset(withdrawn, 0, count);
}

struct usage_reply request_usage(struct gpu_id gpu) {
    request_flush_releases();
    struct message message = MESSAGE(REQUEST_USAGE, .body.gpu = gpu);
    return ask(&message) ? message.body.usage : (struct usage_reply){.since_death = FOREVER};
}

uint64_t request_evict(struct gpu_id gpu, uint64_t bytes) {
    struct message message = MESSAGE(REQUEST_EVICT, .body.evict = {.gpu = gpu, .bytes = bytes});
    return ask(&message) ? message.body.evicted.bytes : 0;
}

void request_evict_own(void) {
    request_flush_releases();
    ask(&MESSAGE(REQUEST_EVICT, .body.evict = {.bytes = UINT64_MAX, .only_own = true}));
}

bool request_ready(void) {
    request_flush_releases();
    return ask(&MESSAGE(REQUEST_READY));
}

size_t request_trusted_slots(struct digest kernel, uint16_t *words) {
    struct message message = MESSAGE(REQUEST_TRUSTED, .body.kernel = kernel);
    return ask(&message) ? message_get_items(&message, words) : 0;
}

bool request_trust_slots(struct digest kernel, const uint16_t *words, size_t count) {
    struct message message = MESSAGE(REQUEST_TRUST, .body.kernel = kernel);
    message_put_items(&message, words, count);
    return ask(&message);
}

bool request_recall(struct digest *digests, size_t count) {
    return ask_about_each(&MESSAGE(REQUEST_RECALL), digests, count, digests);
}

void request_remember(const struct file_fact *facts, size_t count) {
    struct message message = MESSAGE(REQUEST_REMEMBER);
    message_put_items(&message, facts, count);
    ask(&message);
}

bool request_idle_users(struct idle_users_request request, const uint64_t *extents, size_t count,
                        uint8_t *users) {
    struct message message = MESSAGE(REQUEST_IDLE_USERS, .body.idle_users = request);
    return ask_about_each(&message, extents, count, users);
}

uint64_t request_backup(struct backup_request backup, int descriptor, int *theirs) {
    uint64_t keeper = 0;
    struct message message = MESSAGE(REQUEST_BACKUP, .body.backup = backup);
    message.descriptor = descriptor;
    const enum delivery delivery = client_request(&message, &keeper);
    *theirs = delivery == DELIVERY_ANSWERED ? message.descriptor : -1;
    /* The keeper takes back a use whose reply was not read. */
    return delivery == DELIVERY_ANSWERED && message.header.status != REPLY_ABSENT ? keeper : 0;
}

void request_drop_backup(uint64_t keeper, struct digest contents) {
    give_back_later(&drops, keeper, &contents);
}
