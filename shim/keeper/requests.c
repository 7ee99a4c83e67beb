#include "shim/keeper/requests.h"

#include "shim/keeper/index.h"
#include "shim/keeper/models.h"

#define EACH_PAGE_WITH(page, pool, place, digest)                                                  \
    for (const struct extent_page *(page) = index_pages_with(pool, place, digest); (page);         \
         (page) = (page)->next)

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
    reply->body.prediction =
        forecast_predict(pool, asked->gpu, asked->allocation_size, &request->holder->hello);
    if (reply->body.prediction.allocations > asked->known && !request->from_command &&
        !forecast_expect(request->holder, asked->gpu, asked->allocation_size))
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

static void clip(const struct extent_page *page, const struct find_request *request,
                 struct find_reply *reply) {
    const uint32_t anchor = (uint32_t)request->anchor, pages = place_pages(&page->extent->place);
    const uint32_t before = MIN(page_offset(page), anchor - request->window.first);
    *reply = (struct find_reply){
        FOUND_IDLE,
        page->extent->id,
        anchor - before,
        .end = anchor + MIN(pages - page_offset(page), request->window.end - anchor),
        .skipped_pages = page_offset(page) - before,
        .pages = pages};
}

/* Goes on from a FIND that has met no sealed extent, and sets the outcome. Returns the idle extent
 * that the holder is to take, or NULL. */
static struct extent *find_offered(struct pool *pool, const struct holder *holder,
                                   const struct find_request *request, struct digest anchor,
                                   struct find_reply *reply) {
    const struct extent_page *idle = NULL;
    struct extent *offered = NULL;
    EACH_PAGE_WITH (page, pool, &request->window, anchor) {
        struct extent *extent = page->extent;
        const bool in_place = extent->place.first + page_offset(page) == request->anchor;
        if (!extent->references && (!idle || in_place))
            idle = page;
        if (extent->owner && extent->owner != holder && !extent->refused && !offered)
            offered = extent;
    }
    if (offered) {
        pool_want(offered);
        reply->outcome = FOUND_OFFERED;
        reply->owner = offered->owner->hello.client;
        return NULL;
    }
    if (!idle || request->need_end - request->need_first > 1)
        return NULL;
    clip(idle, request, reply);
    return idle->extent;
}

static enum reply_status find(struct pool *pool, struct request *request, struct message *reply) {
    const struct message *message = &request->message;
    if (!find_is_valid(message))
        return REPLY_MALFORMED;
    const struct find_request *asked = &message->body.find;
    struct find_reply *found = &reply->body.found;
    struct extent *extent = index_find(pool, asked, message->items.digests,
                                       request->holder->hello.seals_at_once, found);
    if (!extent)
        extent = find_offered(pool, request->holder, asked,
                              message->items.digests[asked->anchor - asked->window.first], found);
    if (!extent)
        return REPLY_OK;
    const bool was_sealed = extent->sealed;
    extent->sealed = found->outcome == FOUND_SEALED;
    if (!pool_hold(pool, request->holder, extent)) {
        extent->sealed = was_sealed;
        return REPLY_EXHAUSTED;
    }
    request->grant.extent = extent->id;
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

static void mark_twins(struct pool *pool, const struct holder *holder,
                       const struct cover_request *request, const struct digest *digests,
                       uint8_t *marks) {
    for (uint32_t i = 0; i < place_pages(&request->place); i++)
        EACH_PAGE_WITH (page, pool, &request->place, digests[i]) {
            struct extent *extent = page->extent;
            const bool is_own = extent->owner == holder;
            if (marks[i] == COVER_START || marks[i] == COVER_MORE || !extent->owner ||
                (is_own && (!request->merges_own || extent->origin == request->origin)))
                continue;
            pool_want(extent);
            marks[i] = MAX(marks[i], extent->wanted ? COVER_TWIN : COVER_REFUSED);
        }
}

static enum reply_status cover(struct pool *pool, const struct request *request,
                               struct message *reply) {
    const struct message *message = &request->message;
    const struct cover_request *asked = &message->body.cover;
    if (!has_digests_for(message, &asked->place))
        return REPLY_MALFORMED;
    index_cover(pool, &asked->place, message->items.digests, asked->seals, reply->items.marks);
    request->holder->has_seen = pool->last_id;
    if (asked->wants)
        mark_twins(pool, request->holder, asked, message->items.digests, reply->items.marks);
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

static bool is_in_use(struct pool *pool, const struct place *place, struct digest digest) {
    EACH_PAGE_WITH (page, pool, place, digest)
        if (page->extent->references)
            return true;
    return false;
}

static bool is_needless(struct pool *pool, const struct extent *extent) {
    for (uint32_t i = 0; !extent->references && i < place_pages(&extent->place); i++)
        if (digest_known(extent->pages[i].digest) &&
            !is_in_use(pool, &extent->place, extent->pages[i].digest))
            return false;
    return !extent->references;
}

/* Removes the idle extents that this new one has made needless. */
static void drop_idle_twins(struct pool *pool, const struct extent *extent) {
    for (uint32_t i = 0; i < place_pages(&extent->place); i++)
        EACH_PAGE_WITH (page, pool, &extent->place, extent->pages[i].digest)
            if (is_needless(pool, page->extent)) {
                pool_supersede(pool, page->extent);
                break;
            }
}

/* Their owners may have looked before this extent came, and do not look again unless asked. */
static void want_equal_offers(struct pool *pool, const struct holder *holder,
                              const struct extent *sealed) {
    for (uint32_t i = 0; i < place_pages(&sealed->place); i++)
        EACH_PAGE_WITH (page, pool, &sealed->place, sealed->pages[i].digest)
            if (page->extent->owner != holder)
                pool_want(page->extent);
}

/* Two that seal equal pages at once may cut them differently, and would keep a copy each. */
static bool is_overtaken(struct pool *pool, const struct holder *holder, const struct place *place,
                         const struct digest *digests) {
    for (uint32_t i = 0; i < place_pages(place); i++)
        EACH_PAGE_WITH (page, pool, place, digests[i])
            if (page->extent->id > holder->has_seen && page->extent->sealed &&
                page->extent->references && !pool_holding(holder, page->extent->id))
                return true;
    return false;
}

static enum reply_status offer(struct pool *pool, struct request *request, struct message *reply) {
    struct message *message = &request->message;
    if (!offer_is_valid(message))
        return REPLY_MALFORMED;
    const struct offer_request *asked = &message->body.offer;
    const bool sealed = message->header.kind == REQUEST_COMMIT;
    struct extent *replaced = pool_offer_of(request->holder, asked->replaces);
    struct extent *extent =
        sealed ? index_find_equal(pool, &asked->place, message->items.digests) : NULL;
    if (extent) {
        if (!pool_hold(pool, request->holder, extent))
            return REPLY_EXHAUSTED;
        /* If this fails, the next allocation of that size is merged later, and not deferred. */
        forecast_add(pool, extent, request->holder, asked);
        if (replaced)
            pool_supersede(pool, replaced);
        request->grant.extent = reply->body.extent = extent->id;
        reply->descriptor = extent->descriptor;
        return REPLY_DUPLICATE;
    }
    if (message->descriptor < 0 && (sealed || !replaced || replaced->descriptor < 0))
        return request->descriptor_lost ? REPLY_EXHAUSTED : REPLY_ABSENT;
    if (sealed && replaced &&
        is_overtaken(pool, request->holder, &asked->place, message->items.digests))
        return REPLY_ABSENT;
    extent =
        pool_add(pool, request->holder, asked, message->items.digests, sealed, message->descriptor);
    if (!extent)
        return REPLY_EXHAUSTED;
    message->descriptor = -1;
    drop_idle_twins(pool, extent);
    if (sealed)
        want_equal_offers(pool, request->holder, extent);
    request->grant = (struct grant){.extent = extent->id, .is_new = true};
    reply->body.extent = extent->id;
    return REPLY_OK;
}

static uint32_t list_wanted(const struct holder *holder, uint64_t ids[MAX_ITEMS]) {
    uint32_t count = 0;
    for (const struct holding *each = table_first(&holder->holdings);
         each && count < MIN(holder->wanted_offers, MAX_ITEMS); each = table_next(each))
        if (each->extent->wanted)
            ids[count++] = each->id;
    return count;
}

static bool withdraw(struct pool *pool, struct holder *holder, uint64_t id, bool polite) {
    const struct holding *holding = pool_holding(holder, id);
    if (!holding || holding->extent->has_strangers ||
        (polite && forecast_others_expect(pool, holder, holding->extent)))
        return false;
    return pool_withdraw(pool, holder, id);
}

static uint8_t idle_users(const struct pool *pool, uint64_t id, int64_t by) {
    const struct extent *extent = table_find(&pool->extents, &id, sizeof id);
    uint64_t idle = 0;
    for (const struct holder *next = pool->holders; next && extent; next = next->next) {
        const struct holding *holding =
            next->swaps && next->ready_at <= by ? pool_holding(next, id) : NULL;
        idle += holding ? holding->references : 0;
    }
    return extent && idle == extent->references ? (uint8_t)MIN(idle, UINT8_MAX) : 0;
}

static enum reply_status backup(struct pool *pool, struct request *request, struct message *reply) {
    struct message *message = &request->message;
    const enum reply_status status = pool_use_backup(pool, request->holder, &message->body.backup,
                                                     message->descriptor, &reply->descriptor);
    if (status == REPLY_OK)
        message->descriptor = -1;
    if (status == REPLY_OK || status == REPLY_DUPLICATE)
        request->grant.backup = reply->body.contents = message->body.backup.contents;
    return status;
}

static enum reply_status dispatch(struct pool *pool, struct request *request,
                                  struct message *reply) {
    const union message_body *body = &request->message.body;
    const union message_items *items = &request->message.items;
    const uint32_t count = request->message.header.count;
    struct holder *holder = request->holder;
    struct notes *notes = &pool->notes;
    switch (request->message.header.kind) {
    case REQUEST_PREDICT:
        return predict(pool, request, reply);
    case REQUEST_FIND:
        return find(pool, request, reply);
    case REQUEST_COVER:
        return cover(pool, request, reply);
    case REQUEST_COMMIT:
    case REQUEST_OFFER:
        return offer(pool, request, reply);
    case REQUEST_BACKUP:
        return backup(pool, request, reply);
    case REQUEST_FAULT:
        if (body->level > FAULT_AGAIN)
            return REPLY_MALFORMED;
        return notes_mark_fault(notes, &holder->hello, (enum fault_level)body->level, pool->now)
                   ? REPLY_OK
                   : REPLY_EXHAUSTED;
    case REQUEST_TRUST:
        return notes_trust(notes, body->kernel, items->words, count) ? REPLY_OK : REPLY_EXHAUSTED;
    case REQUEST_PING:
        if (!body->expecting)
            table_clear(&holder->expectations);
        reply->body.pong = (struct ping_reply){notes->writers_noted, holder->wanted_offers > 0};
        return REPLY_OK;
    case REQUEST_WANTED:
        reply->header.count = list_wanted(holder, reply->items.extents);
        return REPLY_OK;
    case REQUEST_RELEASE:
        for (uint32_t i = 0; i < count; i++)
            pool_release(pool, holder, items->extents[i]);
        return REPLY_OK;
    case REQUEST_WITHDRAW:
        for (uint32_t i = 0; i < count; i++)
            reply->items.marks[i] = withdraw(pool, holder, items->extents[i], body->polite);
        reply->header.count = count;
        return REPLY_OK;
    case REQUEST_USAGE:
        reply->body.usage = pool_usage(pool, holder, body->gpu);
        return REPLY_OK;
    case REQUEST_EVICT:
        reply->body.evicted = pool_evict(pool, request->from_command ? NULL : holder, &body->evict);
        return REPLY_OK;
    case REQUEST_READY:
        models_declare_ready(pool, holder);
        return REPLY_OK;
    case REQUEST_IDLE_USERS:
        holder->swaps = true;
        holder->ready_at = body->idle_users.ready_at;
        for (uint32_t i = 0; i < count; i++)
            reply->items.marks[i] = idle_users(pool, items->extents[i], body->idle_users.by);
        reply->header.count = count;
        return REPLY_OK;
    case REQUEST_DROP_BACKUP:
        for (uint32_t i = 0; i < count; i++)
            pool_drop_backup(pool, holder, items->digests[i]);
        return REPLY_OK;
    case REQUEST_TRUSTED:
        reply->header.count = notes_trusted(notes, body->kernel, reply->items.words);
        return REPLY_OK;
    case REQUEST_FORGET_SLOTS:
        notes_forget_slots(notes);
        return REPLY_OK;
    case REQUEST_RECALL:
        for (uint32_t i = 0; i < count; i++)
            reply->items.digests[i] = notes_recall(notes, items->digests[i]);
        reply->header.count = count;
        return REPLY_OK;
    case REQUEST_REMEMBER:
        for (uint32_t i = 0; i < count; i++)
            notes_remember(notes, items->facts[i]);
        return REPLY_OK;
    case REQUEST_LIST_GPUS:
        reply->header.count =
            pool_list_gpus(pool, body->skip, reply->items.gpus, LENGTH(items->gpus));
        return REPLY_OK;
    case REQUEST_LIST_MODELS:
        reply->header.count =
            models_list(pool, body->skip, reply->items.models, LENGTH(items->models));
        return REPLY_OK;
    case REQUEST_LIST_HOLDERS:
        reply->header.count =
            models_list_holders(pool, body->skip, reply->items.holders, LENGTH(items->holders));
        return REPLY_OK;
    case REQUEST_LIST_FAULTS:
        reply->header.count = notes_list_faults(notes, pool->now, body->skip, reply->items.faults,
                                                LENGTH(items->faults));
        return REPLY_OK;
    default:
        return REPLY_MALFORMED;
    }
}

static bool is_for_clients_only(uint16_t kind) {
    return kind == REQUEST_FIND || kind == REQUEST_COMMIT || kind == REQUEST_OFFER ||
           kind == REQUEST_IDLE_USERS || kind == REQUEST_BACKUP || kind == REQUEST_DROP_BACKUP;
}

void request_answer(struct pool *pool, struct request *request, struct message *reply) {
    const struct message_header *header = &request->message.header;
    const bool is_refused =
        header->status || (request->from_command && is_for_clients_only(header->kind));
    message_init(reply, header->kind);
    request->grant = (struct grant){0};
    reply->header.status = is_refused ? REPLY_MALFORMED : dispatch(pool, request, reply);
}

void request_take_back(struct pool *pool, struct holder *holder, struct grant grant) {
    if (digest_known(grant.backup))
        pool_drop_backup(pool, holder, grant.backup);
    else if (grant.is_new)
        pool_withdraw(pool, holder, grant.extent);
    else
        pool_release(pool, holder, grant.extent);
}
