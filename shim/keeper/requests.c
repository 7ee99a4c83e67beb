#include "shim/keeper/requests.h"

#include <string.h>

#include "shim/keeper/holders.h"
#include "shim/keeper/swapping.h"

bool request_hello_is_valid(const struct hello_request *hello) {
    return hello->linger >= 0 && memchr(hello->label, 0, sizeof hello->label);
}

bool request_needs_liveness_check(const struct request *request) {
    uint16_t kind = request->message.header.kind;
    return kind == REQUEST_USAGE || kind == REQUEST_EVICT || kind == REQUEST_WITHDRAW ||
           kind == REQUEST_LIST_GPUS || kind == REQUEST_LIST_MODELS || kind == REQUEST_LIST_HOLDERS;
}

static bool has_digests_for(const struct message *message, const struct place *place) {
    return place_is_valid(place) && message->header.count == place_pages(place);
}

static enum reply_status predict(struct pool *pool, const struct request *request,
                                 struct message *reply) {
    const struct predict_request *asked = &request->message.body.predict;
    uint64_t allocations =
        forecast_allocations(&pool->forecast, asked->gpu, asked->allocation_size);
    reply->body.prediction.allocations = allocations;
    if (allocations > asked->known && !request->from_command &&
        !forecast_expect(&pool->forecast, &request->holder->expectations, asked->gpu,
                         asked->allocation_size))
        return REPLY_EXHAUSTED;
    return REPLY_OK;
}

static bool find_is_valid(const struct message *message) {
    const struct find_request *asked = &message->body.find;
    return has_digests_for(message, &asked->window) && asked->window.first <= asked->need_first &&
           asked->need_first <= asked->anchor && asked->anchor < asked->need_end &&
           asked->need_end <= asked->window.end &&
           digest_known(message->items.digests[asked->anchor - asked->window.first]);
}

static enum reply_status find(struct pool *pool, const struct request *request,
                              struct message *reply) {
    const struct message *message = &request->message;
    if (request->from_command || !find_is_valid(message))
        return REPLY_MALFORMED;
    struct extent *extent =
        index_find(&pool->index, &message->body.find, message->items.digests, &reply->body.found);
    if (!extent)
        return REPLY_ABSENT;
    if (!pool_hold(pool, request->holder, extent))
        return REPLY_EXHAUSTED;
    reply->descriptor = extent->descriptor;
    reply->header.count = place_pages(&extent->place);
    for (uint32_t i = 0; i < reply->header.count; i++)
        reply->items.digests[i] = extent->pages[i].digest;
    return REPLY_OK;
}

static enum reply_status cover(const struct pool *pool, const struct message *message,
                               struct message *reply) {
    if (!has_digests_for(message, &message->body.place))
        return REPLY_MALFORMED;
    index_cover(&pool->index, &message->body.place, message->items.digests, reply->items.marks);
    reply->header.count = message->header.count;
    return REPLY_OK;
}

static bool offer_is_valid(const struct message *message) {
    for (uint32_t i = 0; i < message->header.count; i++)
        if (!digest_known(message->items.digests[i]))
            return false;
    const struct place *place = &message->body.offer.place;
    return has_digests_for(message, place) && place_pages(place) * place->page_size <= CELL_SIZE;
}

static enum reply_status offer(struct pool *pool, struct request *request, struct message *reply) {
    struct message *message = &request->message;
    if (request->from_command || !offer_is_valid(message))
        return REPLY_MALFORMED;
    struct extent *extent =
        index_find_equal(&pool->index, &message->body.offer.place, message->items.digests);
    if (extent) {
        if (!pool_hold(pool, request->holder, extent))
            return REPLY_EXHAUSTED;
        /* If this fails, the next allocation of that size is merged later, and not deferred. */
        forecast_add(&pool->forecast, extent, request->holder->hello.client, &message->body.offer);
        reply->body.offered.extent = extent->id;
        reply->descriptor = extent->descriptor;
        return REPLY_DUPLICATE;
    }
    if (message->descriptor < 0)
        return request->descriptor_lost ? REPLY_EXHAUSTED : REPLY_ABSENT;
    extent = pool_commit(pool, request->holder, &message->body.offer, message->items.digests,
                         message->descriptor);
    if (!extent)
        return REPLY_EXHAUSTED;
    message->descriptor = -1;
    reply->body.offered.extent = extent->id;
    return REPLY_OK;
}

/* The requests that cannot be refused. Returns false for any other. */
static bool answer_plainly(struct pool *pool, const struct request *request,
                           struct message *reply) {
    const struct message *message = &request->message;
    struct holder *holder = request->holder;
    const uint32_t count = message->header.count;
    switch (message->header.kind) {
    case REQUEST_PING:
        if (!message->body.ping.expecting)
            forecast_end_expectations(&pool->forecast, &holder->expectations);
        reply->body.pong.writers_noted = pool->notes.writers_noted;
        return true;
    case REQUEST_RELEASE:
        for (uint32_t i = 0; i < count; i++)
            pool_release(pool, holder, message->items.extents[i]);
        return true;
    case REQUEST_WITHDRAW:
        for (uint32_t i = 0; i < count; i++)
            reply->items.marks[i] = pool_withdraw(pool, holder, message->items.extents[i],
                                                  message->body.withdraw.polite);
        reply->header.count = count;
        return true;
    case REQUEST_USAGE:
        reply->body.usage = pool_usage(pool, holder, message->body.gpu);
        return true;
    case REQUEST_EVICT:
        reply->body.evicted = pool_evict(pool, &message->body.evict);
        return true;
    case REQUEST_READY:
        pool_declare_ready(pool, holder);
        return true;
    case REQUEST_TRUSTED:
        reply->header.count = notes_trusted(&pool->notes, message->body.kernel, reply->items.words);
        return true;
    case REQUEST_FORGET_SLOTS:
        notes_forget_slots(&pool->notes);
        return true;
    case REQUEST_RECALL:
        for (uint32_t i = 0; i < count; i++)
            reply->items.digests[i] = notes_recall(&pool->notes, message->items.digests[i]);
        reply->header.count = count;
        return true;
    case REQUEST_REMEMBER:
        for (uint32_t i = 0; i < count; i++)
            notes_remember(&pool->notes, message->items.facts[i]);
        return true;
    case REQUEST_LIST_GPUS:
        reply->header.count = pool_list_gpus(pool, message->body.list.skip, reply->items.gpus,
                                             LENGTH(reply->items.gpus));
        return true;
    case REQUEST_LIST_MODELS:
        reply->header.count = models_list(&pool->models, message->body.list.skip,
                                          reply->items.models, LENGTH(reply->items.models));
        return true;
    case REQUEST_LIST_HOLDERS:
        reply->header.count = holders_list(pool, message->body.list.skip, reply->items.holders,
                                           LENGTH(reply->items.holders));
        return true;
    default:
        return false;
    }
}

static enum reply_status dispatch(struct pool *pool, struct request *request,
                                  struct message *reply) {
    const struct message *message = &request->message;
    switch (message->header.kind) {
    case REQUEST_PREDICT:
        return predict(pool, request, reply);
    case REQUEST_FIND:
        return find(pool, request, reply);
    case REQUEST_COVER:
        return cover(pool, message, reply);
    case REQUEST_OFFER:
        return offer(pool, request, reply);
    case REQUEST_IDLE_USERS:
    case REQUEST_BACKUP:
    case REQUEST_DROP_BACKUP:
        return swapping_answer(pool, request, reply);
    case REQUEST_TRUST:
        return notes_trust(&pool->notes, message->body.kernel, message->items.words,
                           message->header.count)
                   ? REPLY_OK
                   : REPLY_EXHAUSTED;
    default:
        return answer_plainly(pool, request, reply) ? REPLY_OK : REPLY_MALFORMED;
    }
}

void request_answer(struct pool *pool, struct request *request, struct message *reply) {
    const struct message_header *header = &request->message.header;
    message_init(reply, header->kind);
    reply->header.status = header->status ? REPLY_MALFORMED : dispatch(pool, request, reply);
}

struct grant request_grant(const struct message *reply) {
    uint16_t kind = reply->header.kind;
    uint32_t status = reply->header.status;
    if (kind == REQUEST_FIND && status == REPLY_OK)
        return (struct grant){.extent = reply->body.found.extent};
    if (kind == REQUEST_OFFER && (status == REPLY_OK || status == REPLY_DUPLICATE))
        return (struct grant){.extent = reply->body.offered.extent, .is_new = status == REPLY_OK};
    if (kind == REQUEST_BACKUP && (status == REPLY_OK || status == REPLY_DUPLICATE))
        return (struct grant){.backup = reply->body.contents};
    return (struct grant){0};
}

void request_take_back(struct pool *pool, struct holder *holder, struct grant grant) {
    if (digest_known(grant.backup))
        swapping_drop(pool, holder, grant.backup);
    else if (grant.is_new)
        pool_withdraw(pool, holder, grant.extent, false);
    else
        pool_release(pool, holder, grant.extent);
}
