#include "shim/keeper/index.h"

#include <utlist.h>

#include "shim/keeper/models.h"

/* A run of pages that at least one extent has as its place. */
struct span {
    uint32_t first, end;
    uint64_t length; /* of `extents` */
    struct extent *extents;
    struct cell *cell;
    struct span *prev, *next;
};

/* The same cell of every allocation of one size. */
struct cell {
    struct table_node node;
    struct cell_key {
        struct gpu_id gpu;
        uint64_t allocation_size, page_size, number;
    } key;
    struct span *spans; /* longest first */
};

/* The pages of one GPU that have the same bytes. */
struct posting {
    struct table_node node;
    struct posting_key {
        struct gpu_id gpu;
        uint64_t page_size;
        struct digest digest;
    } key;
    uint64_t length;
    struct extent_page *pages;
};

/* What is asked for: an extent that fits the request, and equals each known one of the window's
 * digests that it covers. */
struct query {
    struct find_request asked;
    const struct digest *digests;
    bool idle_too;
};

/* An extent, and the page of the window at which it starts. */
struct match {
    struct extent *extent;
    uint32_t first;
};

bool place_is_valid(const struct place *place) {
    uint64_t page_size = place->page_size;
    if (!page_size_is_valid(page_size) || place->first >= place->end)
        return false;
    return (place->end - 1) * page_size < place->allocation_size && place_pages(place) <= MAX_ITEMS;
}

static struct cell_key cell_key_of(const struct place *place) {
    return (struct cell_key){place->gpu, place->allocation_size, place->page_size,
                             place->first * place->page_size / CELL_SIZE};
}

static struct span *spans_around(const struct pool *pool, const struct place *place) {
    struct cell_key key = cell_key_of(place);
    const struct cell *cell = table_find(&pool->cells, &key, sizeof key);
    return cell ? cell->spans : NULL;
}

static struct span *find_span(struct span *spans, const struct place *place) {
    while (spans && (spans->first != place->first || spans->end != place->end))
        spans = spans->next;
    return spans;
}

static struct posting *find_posting(const struct pool *pool, const struct place *place,
                                    struct digest digest) {
    struct posting_key key = {place->gpu, place->page_size, digest};
    return table_find(&pool->postings, &key, sizeof key);
}

static int longer_first(const struct span *a, const struct span *b) {
    return (int)(b->end - b->first) - (int)(a->end - a->first);
}

static struct span *obtain_span(struct pool *pool, const struct place *place) {
    struct cell_key key = cell_key_of(place);
    struct cell *cell = table_obtain(&pool->cells, &key, sizeof key, sizeof *cell);
    if (!cell)
        return NULL;
    struct span *span = find_span(cell->spans, place);
    if (span)
        return span;
    span = malloc(sizeof *span);
    if (span) {
        *span = (struct span){.first = place->first, .end = place->end, .cell = cell};
        DL_INSERT_INORDER(cell->spans, span, longer_first);
    } else if (!cell->spans) {
        table_delete(&pool->cells, cell);
    }
    return span;
}

void index_remove(struct pool *pool, struct extent *extent) {
    struct span *span = extent->span;
    if (!span)
        return;
    for (uint32_t offset = 0; offset < place_pages(&extent->place); offset++) {
        struct extent_page *page = &extent->pages[offset];
        if (!digest_known(page->digest))
            continue;
        struct posting *posting = find_posting(pool, &extent->place, page->digest);
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): as below */
        DL_DELETE(posting->pages, page);
        if (--posting->length == 0)
            table_delete(&pool->postings, posting);
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a lone head is its own `prev` */
    DL_DELETE2(span->extents, extent, prev_in_span, next_in_span);
    if (--span->length)
        return;
    struct cell *cell = span->cell;
    DL_DELETE(cell->spans, span);
    free(span);
    if (!cell->spans)
        table_delete(&pool->cells, cell);
}

bool index_add(struct pool *pool, struct extent *extent, const struct digest *digests) {
    extent->span = obtain_span(pool, &extent->place);
    if (!extent->span)
        return false;
    extent->span->length++;
    DL_APPEND2(extent->span->extents, extent, prev_in_span, next_in_span);
    for (uint32_t offset = 0; offset < place_pages(&extent->place); offset++) {
        if (!digest_known(digests[offset]))
            continue;
        struct posting_key key = {extent->place.gpu, extent->place.page_size, digests[offset]};
        struct posting *posting = table_obtain(&pool->postings, &key, sizeof key, sizeof *posting);
        if (!posting)
            return false;
        struct extent_page *page = &extent->pages[offset];
        *page = (struct extent_page){.digest = digests[offset], .extent = extent};
        DL_APPEND(posting->pages, page);
        posting->length++;
    }
    return true;
}

const struct extent_page *index_pages_with(const struct pool *pool, const struct place *place,
                                           struct digest digest) {
    const struct posting *posting = find_posting(pool, place, digest);
    return posting ? posting->pages : NULL;
}

static bool agrees(const struct query *query, const struct extent *extent,
                   const struct digest *digests) {
    if (!extent->sealed || (!extent->references && !query->idle_too))
        return false;
    for (uint32_t offset = 0; offset < place_pages(&extent->place); offset++)
        if (digest_known(digests[offset]) &&
            !digest_equal(digests[offset], extent->pages[offset].digest))
            return false;
    return true;
}

static const struct digest *digests_from(const struct query *query, uint32_t page) {
    return query->digests + (page - query->asked.window.first);
}

/* The known page from `first` up to `end` that the fewest extents have, since thousands may have a
 * page of zeros in common. NULL if the pool lacks one of them. */
static const struct posting *rarest_page(const struct pool *pool, const struct query *query,
                                         uint32_t first, uint32_t end, uint32_t *page) {
    const struct posting *rarest = NULL;
    for (uint32_t next = first; next < end && (!rarest || rarest->length > 1); next++) {
        const struct digest digest = *digests_from(query, next);
        if (!digest_known(digest))
            continue;
        const struct posting *posting = find_posting(pool, &query->asked.window, digest);
        if (!posting)
            return NULL;
        if (!rarest || posting->length < rarest->length) {
            rarest = posting;
            *page = next;
        }
    }
    return rarest;
}

/* Goes through the span's extents or through those with the rarest page, whichever are fewer. */
static struct extent *match_in_span(const struct pool *pool, const struct query *query,
                                    const struct span *span) {
    const struct digest *digests = digests_from(query, span->first);
    const struct posting *rarest = rarest_page(pool, query, span->first, span->end, &(uint32_t){0});
    if (!rarest)
        return NULL;
    if (span->length < rarest->length) {
        struct extent *extent = span->extents;
        while (extent && !agrees(query, extent, digests))
            extent = extent->next_in_span;
        return extent;
    }
    for (const struct extent_page *page = rarest->pages; page; page = page->next)
        if (page->extent->span == span && agrees(query, page->extent, digests))
            return page->extent;
    return NULL;
}

static struct match match_in_place(const struct pool *pool, const struct query *query) {
    for (const struct span *span = spans_around(pool, &query->asked.window); span;
         span = span->next) {
        struct extent *extent = find_fits(&query->asked, span->first, span->end)
                                    ? match_in_span(pool, query, span)
                                    : NULL;
        if (extent)
            return (struct match){extent, span->first};
    }
    return (struct match){0};
}

static struct match match_anywhere(const struct pool *pool, const struct query *query) {
    uint32_t at = 0;
    const struct posting *rarest =
        rarest_page(pool, query, query->asked.need_first, query->asked.need_end, &at);
    struct match best = {0};
    const struct extent_page *page = rarest ? rarest->pages : NULL;
    for (int tried = 0; page && tried < MOST_CANDIDATES; page = page->next, tried++) {
        const uint32_t before = page_offset(page), first = at - before;
        const uint32_t count = place_pages(&page->extent->place);
        if (before <= at && find_fits(&query->asked, first, first + count) &&
            (!best.extent || count > place_pages(&best.extent->place)) &&
            agrees(query, page->extent, digests_from(query, first)))
            best = (struct match){page->extent, first};
    }
    return best;
}

static struct match match(const struct pool *pool, const struct query *query) {
    const struct match in_place = match_in_place(pool, query);
    return in_place.extent ? in_place : match_anywhere(pool, query);
}

struct extent *index_find_equal(const struct pool *pool, const struct place *place,
                                const struct digest *digests) {
    const struct find_request whole = {*place, place->first, place->end, place->first};
    return match(pool, &(struct query){whole, digests, true}).extent;
}

static void narrow_to_edge(struct find_reply *reply, uint64_t anchor, uint32_t edge) {
    if (edge <= anchor)
        reply->first = MAX(reply->first, edge);
    else
        reply->end = MIN(reply->end, edge);
}

/* An offer that lacks a page can still be taken from its next page on. */
static void narrow_to_offered(struct find_reply *reply, uint64_t anchor, const struct span *span) {
    const struct extent *extent = span->extents;
    for (uint32_t page = (uint32_t)MAX(anchor, span->first); page + 1 < span->end; page++)
        if (!digest_known(extent->pages[page - span->first].digest) &&
            digest_known(extent->pages[page + 1 - span->first].digest))
            narrow_to_edge(reply, anchor, page + 1);
}

struct extent *index_find(const struct pool *pool, const struct find_request *request,
                          const struct digest *digests, bool idle_too, struct find_reply *reply) {
    const struct place *window = &request->window;
    const struct match found = match(pool, &(struct query){*request, digests, idle_too});
    if (found.extent) {
        *reply = (struct find_reply){FOUND_SEALED, found.extent->id, found.first,
                                     .end = found.first + place_pages(&found.extent->place)};
        return found.extent;
    }
    *reply = (struct find_reply){FOUND_NOTHING, .first = window->first, .end = window->end};
    for (const struct span *span = spans_around(pool, window); span; span = span->next) {
        narrow_to_edge(reply, request->anchor, span->first);
        narrow_to_edge(reply, request->anchor, span->end);
        narrow_to_offered(reply, request->anchor, span);
    }
    /* If the pool's bytes lie shifted here, its next extent can match where this one ends. */
    const struct extent_page *page =
        index_pages_with(pool, window, digests[request->anchor - window->first]);
    if (page && !page->next)
        narrow_to_edge(reply, request->anchor,
                       (uint32_t)request->anchor + place_pages(&page->extent->place) -
                           page_offset(page));
    return NULL;
}

void index_cover(const struct pool *pool, const struct place *place, const struct digest *digests,
                 bool idle_too, uint8_t *marks) {
    memset(marks, COVER_NONE, place_pages(place));
    uint32_t known_end = place->first;
    for (uint32_t page = place->first; page < place->end;) {
        known_end = MAX(known_end, page);
        while (known_end < place->end && digest_known(digests[known_end - place->first]))
            known_end++;
        const uint32_t offset = page - place->first;
        struct query query = {{*place, page, page + 1, page}, digests + offset, idle_too};
        query.asked.window.first = page;
        query.asked.window.end = known_end;
        const struct extent *extent = page < known_end ? match(pool, &query).extent : NULL;
        if (extent) {
            memset(marks + offset, COVER_MORE, place_pages(&extent->place));
            marks[offset] = COVER_START;
        }
        page += extent ? place_pages(&extent->place) : 1;
    }
}

struct size_class {
    struct table_node node;
    struct size_key {
        struct gpu_id gpu;
        uint64_t size;
    } key;
    uint64_t allocations;
    struct source *sources;
};

struct origin {
    struct table_node node;
    struct origin_key {
        struct size_class *size;
        struct digest client;
        uint64_t number;
    } key;
    uint64_t extents;
};

/* An extent has one for each size of allocation that it was offered from. */
struct source {
    struct origin *origin;
    struct source *next;
    const struct extent *extent;
    struct source *prev_of_size, *next_of_size;
};

struct expectation {
    struct table_node node;
    struct size_key key;
};

static struct origin *obtain_origin(struct pool *pool, const struct offer_request *offer,
                                    struct digest client) {
    struct size_key size_key = {offer->place.gpu, offer->place.allocation_size};
    struct size_class *size = table_obtain(&pool->sizes, &size_key, sizeof size_key, sizeof *size);
    if (!size)
        return NULL;
    struct origin_key key = {size, client, offer->origin};
    struct origin *origin = table_obtain(&pool->origins, &key, sizeof key, sizeof *origin);
    if (!origin && !size->allocations)
        table_delete(&pool->sizes, size);
    return origin;
}

bool forecast_add(struct pool *pool, struct extent *extent, const struct holder *holder,
                  const struct offer_request *offer) {
    for (const struct source *known = extent->sources; known; known = known->next)
        if (known->origin->key.size->key.size == offer->place.allocation_size)
            return true;
    struct source *source = malloc(sizeof *source);
    struct origin *origin = source ? obtain_origin(pool, offer, holder->hello.client) : NULL;
    if (!origin) {
        free(source);
        return false;
    }
    if (origin->extents++ == 0)
        origin->key.size->allocations++;
    source->origin = origin;
    source->extent = extent;
    DL_APPEND2(origin->key.size->sources, source, prev_of_size, next_of_size);
    LL_PREPEND(extent->sources, source);
    return true;
}

void forecast_remove(struct pool *pool, struct extent *extent) {
    while (extent->sources) {
        struct source *source = extent->sources;
        struct origin *origin = source->origin;
        extent->sources = source->next;
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a lone head is its own `prev` */
        DL_DELETE2(origin->key.size->sources, source, prev_of_size, next_of_size);
        free(source);
        if (--origin->extents)
            continue;
        struct size_class *size = origin->key.size;
        table_delete(&pool->origins, origin);
        if (--size->allocations == 0)
            table_delete(&pool->sizes, size);
    }
}

struct predict_reply forecast_predict(const struct pool *pool, struct gpu_id gpu, uint64_t size,
                                      const struct hello_request *client) {
    struct size_key key = {gpu, size};
    const struct size_class *found = table_find(&pool->sizes, &key, sizeof key);
    struct predict_reply reply = {.allocations = found ? found->allocations : 0};
    const struct source *source = found ? found->sources : NULL;
    for (int tried = 0; source && tried < MOST_CANDIDATES; source = source->next_of_size, tried++) {
        const struct extent *extent = source->extent;
        reply.of_own_model |= models_include(extent, client->model);
        reply.in_use |=
            extent->references > (uint64_t)digest_equal(extent->last_holder, client->client);
    }
    return reply;
}

bool forecast_expect(struct holder *holder, struct gpu_id gpu, uint64_t size) {
    struct size_key key = {gpu, size};
    return table_obtain(&holder->expectations, &key, sizeof key, sizeof(struct expectation));
}

bool forecast_others_expect(const struct pool *pool, const struct holder *holder,
                            const struct extent *extent) {
    for (const struct source *source = extent->sources; source; source = source->next) {
        const struct size_key *key = &source->origin->key.size->key;
        for (const struct holder *other = pool->holders; other; other = other->next)
            if (other != holder && table_find(&other->expectations, key, sizeof *key))
                return true;
    }
    return false;
}
