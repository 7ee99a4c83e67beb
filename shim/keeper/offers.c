#include "shim/keeper/offers.h"

#include "shim/arbiter/gpu_id.h"

#define EACH_PAGE_WITH(page, pool, place, digest)                                                  \
    for (const struct extent_page *(page) = index_pages_with(&(pool)->index, place, digest);       \
         (page); (page) = (page)->next)

void offers_want(struct extent *extent) {
    if (!extent->owner || extent->wanted || extent->refused)
        return;
    extent->wanted = true;
    extent->owner->wanted_offers++;
}

void offers_end(struct extent *extent) {
    if (extent->wanted)
        extent->owner->wanted_offers--;
    extent->wanted = extent->refused = false;
    extent->owner = NULL;
}

static uint32_t offset_of(const struct extent_page *page) {
    return (uint32_t)(page - page->extent->pages);
}

static void clip(const struct extent_page *page, const struct find_request *request,
                 struct find_reply *reply) {
    const uint32_t anchor = (uint32_t)request->anchor, pages = place_pages(&page->extent->place);
    const uint32_t before = MIN(offset_of(page), anchor - request->window.first);
    *reply = (struct find_reply){FOUND_IDLE,
                                 page->extent->id,
                                 anchor - before,
                                 .end = anchor +
                                        MIN(pages - offset_of(page), request->window.end - anchor),
                                 .skipped_pages = offset_of(page) - before,
                                 .pages = pages};
}

struct extent *offers_find(struct pool *pool, const struct holder *holder,
                           const struct find_request *request, struct digest anchor,
                           struct find_reply *reply) {
    const struct extent_page *idle = NULL;
    struct extent *offered = NULL;
    EACH_PAGE_WITH (page, pool, &request->window, anchor) {
        struct extent *extent = page->extent;
        const bool in_place = extent->place.first + offset_of(page) == request->anchor;
        if (!extent->references && (!idle || in_place))
            idle = page;
        if (extent->owner && extent->owner != holder && !extent->refused && !offered)
            offered = extent;
    }
    if (offered) {
        offers_want(offered);
        reply->outcome = FOUND_OFFERED;
        reply->owner = offered->owner->hello.client;
        return NULL;
    }
    if (!idle || request->need_end - request->need_first > 1)
        return NULL;
    clip(idle, request, reply);
    return idle->extent;
}

void offers_mark_twins(struct pool *pool, const struct holder *holder,
                       const struct cover_request *request, const struct digest *digests,
                       uint8_t *marks) {
    for (uint32_t i = 0; i < place_pages(&request->place); i++)
        EACH_PAGE_WITH (page, pool, &request->place, digests[i]) {
            struct extent *extent = page->extent;
            const bool is_own = extent->owner == holder;
            if (marks[i] == COVER_START || marks[i] == COVER_MORE || !extent->owner ||
                (is_own && (!request->merges_own || extent->origin == request->origin)))
                continue;
            offers_want(extent);
            marks[i] = COVER_TWIN;
        }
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

void offers_drop_idle_twins(struct pool *pool, const struct extent *extent) {
    for (uint32_t i = 0; i < place_pages(&extent->place); i++)
        EACH_PAGE_WITH (page, pool, &extent->place, extent->pages[i].digest)
            if (is_needless(pool, page->extent)) {
                pool_supersede(pool, page->extent);
                break;
            }
}

uint32_t offers_list_wanted(const struct holder *holder, uint64_t ids[MAX_ITEMS]) {
    uint32_t count = 0;
    for (const struct holding *each = table_first(&holder->holdings);
         each && count < MIN(holder->wanted_offers, MAX_ITEMS); each = table_next(each))
        if (each->extent->wanted)
            ids[count++] = each->id;
    return count;
}

uint64_t offers_wanted_of_others(const struct pool *pool, const struct holder *holder,
                                 struct gpu_id gpu) {
    uint64_t bytes = 0;
    for (const struct holder *other = pool->holders; other; other = other->next)
        for (const struct holding *each = table_first(&other->holdings);
             each && other != holder && other->wanted_offers; each = table_next(each))
            if (each->extent->wanted && gpu_id_equal(each->extent->place.gpu, gpu))
                bytes += extent_bytes(each->extent);
    return bytes;
}
