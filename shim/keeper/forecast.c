#include "shim/keeper/forecast.h"

#include <utlist.h>

#include "shim/keeper/models.h"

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
