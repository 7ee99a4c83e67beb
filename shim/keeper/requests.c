#include "shim/keeper/requests.h"

#include <string.h>

#include "shim/keeper/faults.h"
#include "shim/keeper/holders.h"
#include "shim/keeper/offers.h"
#include "shim/keeper/swapping.h"

bool request_hello_is_valid(const struct hello_request *hello) {
    return hello->linger >= 0 && memchr(hello->label, 0, sizeof hello->label);
}

bool request_needs_liveness_check(const struct request *request) {
    uint16_t kind = request->message.header.kind;
    return kind == REQUEST_USAGE || kind == REQUEST_PREDICT || kind == REQUEST_EVICT ||
           kind == REQUEST_WITHDRAW || kind == REQUEST_LIST_GPUS || kind == REQUEST_LIST_MODELS ||
           kind == REQUEST_LIST_HOLDERS;
}

static bool has_digests_for(const struct message *message, const struct place *place) {
    return place_is_valid(place) && message->header.count == place_pages(place);
}

static enum reply_status predict(struct pool *pool, const struct request *request,
                                 struct message *reply) {
    const struct predict_request *asked = &request->message.body.predict;
    reply->body.prediction = forecast_predict(&pool->forecast, asked->gpu, asked->allocation_size,
                                              &request->holder->hello);
    if (reply->body.prediction.allocations > asked->known && !request->from_command &&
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

static enum reply_status find(struct pool *pool, struct request *request, struct message *reply) {
    const struct message *message = &request->message;
    if (request->from_command || !find_is_valid(message))
        return REPLY_MALFORMED;
    const struct find_request *asked = &message->body.find;
    struct find_reply *found = &reply->body.found;
    struct extent *extent = index_find(&pool->index, asked, message->items.digests,
                                       request->holder->hello.seals_at_once, found);
    if (!extent)
        extent = offers_find(pool, request->holder, asked,
                             message->items.digests[asked->anchor - asked->window.first], found);
    if (!extent)
        return REPLY_OK;
    const bool was_sealed = extent->sealed;
    extent->sealed = found->outcome == FOUND_SEALED;
    if (!pool_hold(pool, request->holder, extent)) {
        extent->sealed = was_sealed;
        return REPLY_EXHAUSTED;
    }
    reply->descriptor = extent->descriptor;
    request->gives_away = !extent->sealed;
    if (request->gives_away) {
        extent->descriptor = -1;
        return REPLY_OK;
    }
    reply->header.count = place_pages(&extent->place);
    for (uint32_t i = 0; i < reply->header.count; i++)
        reply->items.digests[i] = extent->pages[i].digest;
    return REPLY_OK;
}

static enum reply_status cover(struct pool *pool, const struct request *request,
                               struct message *reply) {
    const struct message *message = &request->message;
    const struct cover_request *asked = &message->body.cover;
    if (!has_digests_for(message, &asked->place))
        return REPLY_MALFORMED;
    index_cover(&pool->index, &asked->place, message->items.digests, asked->seals,
                reply->items.marks);
    if (asked->wants)
        offers_mark_twins(pool, request->holder, asked, message->items.digests, reply->items.marks);
    reply->header.count = message->header.count;
    return REPLY_OK;
}

static bool offer_is_valid(const struct message *message) {
    const struct place *place = &message->body.offer.place;
    uint32_t known = 0;
    for (uint32_t i = 0; i < message->header.count; i++)
        known += digest_known(message->items.digests[i]);
    return has_digests_for(message, place) && place_pages(place) * place->page_size <= CELL_SIZE &&
           (message->header.kind == REQUEST_OFFER ? known > 0 : known == message->header.count);
}

static enum reply_status offer(struct pool *pool, struct request *request, struct message *reply) {
    struct message *message = &request->message;
    if (request->from_command || !offer_is_valid(message))
        return REPLY_MALFORMED;
    const struct offer_request *asked = &message->body.offer;
    const bool sealed = message->header.kind == REQUEST_COMMIT;
    struct extent *replaced = pool_offer_of(request->holder, asked->replaces);
    struct extent *extent =
        sealed ? index_find_equal(&pool->index, &asked->place, message->items.digests) : NULL;
    if (extent) {
        if (!pool_hold(pool, request->holder, extent))
            return REPLY_EXHAUSTED;
        /* If this fails, the next allocation of that size is merged later, and not deferred. */
        forecast_add(&pool->forecast, extent, &request->holder->hello, asked);
        if (replaced)
            pool_supersede(pool, replaced);
        reply->body.offered.extent = extent->id;
        reply->descriptor = extent->descriptor;
        return REPLY_DUPLICATE;
    }
    if (message->descriptor < 0 && (sealed || !replaced || replaced->descriptor < 0))
        return request->descriptor_lost ? REPLY_EXHAUSTED : REPLY_ABSENT;
    extent =
        pool_add(pool, request->holder, asked, message->items.digests, sealed, message->descriptor);
    if (!extent)
        return REPLY_EXHAUSTED;
    message->descriptor = -1;
    offers_drop_idle_twins(pool, extent);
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
        reply->body.pong.is_wanted = holder->wanted_offers > 0;
        return true;
    case REQUEST_WANTED:
        reply->header.count = offers_list_wanted(holder, reply->items.extents);
        return true;
    case REQUEST_LIST_FAULTS:
        reply->header.count = faults_list(pool, message->body.list.skip, reply->items.faults,
                                          LENGTH(reply->items.faults));
        return true;
    case REQUEST_RELEASE:
        for (uint32_t i = 0; i < count; i++)
            pool_release(pool, holder, message->items.extents[i]);
        return true;
    case REQUEST_WITHDRAW:
        for (uint32_t i = 0; i < count; i++)
            reply->items.marks[i] = !pool_has_strangers(holder, message->items.extents[i]) &&
                                    pool_withdraw(pool, holder, message->items.extents[i],
                                                  message->body.withdraw.polite);
        reply->header.count = count;
        return true;
    case REQUEST_USAGE:
        reply->body.usage = pool_usage(pool, holder, message->body.gpu);
        return true;
    case REQUEST_EVICT:
        reply->body.evicted =
            pool_evict(pool, request->from_command ? NULL : holder, &message->body.evict);
        return true;
    case REQUEST_READY:
        pool_declare_ready(pool, holder);
        return true;
    case REQUEST_TRUSTED:
        reply->header.count = notes_trusted(&pool->notes, message->body.kernel, reply->items.words);
        return true;
    case REQUEST_FORGET_SLOTS:
        notes_forget_slots(&pool->notes);
        table_clear(&pool->faults);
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
        reply->header.count = models_list(&pool->models, pool->now, message->body.list.skip,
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
        return cover(pool, request, reply);
    case REQUEST_COMMIT:
    case REQUEST_OFFER:
        return offer(pool, request, reply);
    case REQUEST_FAULT:
        if (message->body.fault.level > FAULT_AGAIN)
            return REPLY_MALFORMED;
        return faults_note(pool, &request->holder->hello,
                           (enum fault_level)message->body.fault.level)
                   ? REPLY_OK
                   : REPLY_EXHAUSTED;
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
    if ((kind == REQUEST_COMMIT || kind == REQUEST_OFFER) &&
        (status == REPLY_OK || status == REPLY_DUPLICATE))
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
