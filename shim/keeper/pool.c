#include "shim/keeper/pool.h"

#include <string.h>
#include <utlist.h>

#include "shim/arbiter/gpu_id.h"
#include "shim/keeper/offers.h"
#include "shim/keeper/swapping.h"

struct pool_gpu {
    struct table_node node;
    struct gpu_listing totals; /* starts with the key */
    struct extent *idle;
};

void pool_init(struct pool *pool, uint64_t max_idle) {
    *pool = (struct pool){.max_idle = max_idle, .last_death = -1, .next_expiry = FOREVER};
}

void pool_finish(struct pool *pool) {
    pool_evict(pool, NULL, &(struct evict_request){.bytes = UINT64_MAX});
    closing_finish(&pool->closing);
    notes_finish(&pool->notes);
    table_clear(&pool->faults);
}

static void begin_idling(struct pool *pool, struct extent *extent) {
    extent->expiry = MIN(pool->now + extent->linger, FOREVER);
    pool->next_expiry = MIN(pool->next_expiry, extent->expiry);
    DL_APPEND2(pool->idle, extent, older, newer);
    DL_APPEND2(extent->gpu->idle, extent, older_on_gpu, newer_on_gpu);
    extent->gpu->totals.idle_bytes += extent_bytes(extent);
}

static void end_idling(struct pool *pool, struct extent *extent) {
    DL_DELETE2(pool->idle, extent, older, newer);
    DL_DELETE2(extent->gpu->idle, extent, older_on_gpu, newer_on_gpu);
    extent->gpu->totals.idle_bytes -= extent_bytes(extent);
}

/* Takes an idle extent apart, however far pool_add() had got with it. */
static void remove_extent(struct pool *pool, struct extent *extent) {
    models_remove(&pool->models, extent, true);
    forecast_remove(&pool->forecast, extent);
    if (extent->span)
        index_remove(&pool->index, extent);
    if (extent->gpu) {
        end_idling(pool, extent);
        extent->gpu->totals.pool_bytes -= extent_bytes(extent);
        if (--extent->gpu->totals.extents == 0)
            table_delete(&pool->gpus, extent->gpu);
    }
    if (extent->descriptor >= 0) {
        closing_add(&pool->closing, extent->descriptor);
        pool->freed_until = pool->now + EVICTION_LAG;
    }
    table_delete(&pool->extents, extent);
}

static bool place_on_gpu(struct pool *pool, struct extent *extent) {
    const struct gpu_id *gpu = &extent->place.gpu;
    extent->gpu = table_obtain(&pool->gpus, gpu, sizeof *gpu, sizeof *extent->gpu);
    if (!extent->gpu)
        return false;
    extent->gpu->totals.extents++;
    extent->gpu->totals.pool_bytes += extent_bytes(extent);
    begin_idling(pool, extent);
    return true;
}

struct extent *pool_offer_of(const struct holder *holder, uint64_t id) {
    const struct holding *holding = table_find(&holder->holdings, &id, sizeof id);
    return holding && !holding->extent->sealed ? holding->extent : NULL;
}

void pool_supersede(struct pool *pool, struct extent *extent) {
    if (extent->owner) {
        extent->is_superseded = true;
        pool_withdraw(pool, extent->owner, extent->id, false);
    } else {
        models_remove(&pool->models, extent, false);
        remove_extent(pool, extent);
    }
}

struct extent *pool_add(struct pool *pool, struct holder *holder, const struct offer_request *offer,
                        const struct digest *digests, bool sealed, int descriptor) {
    struct extent *replaced = pool_offer_of(holder, offer->replaces);
    const uint64_t id = ++pool->last_id;
    const uint32_t pages = place_pages(&offer->place);
    struct extent *extent = table_obtain(&pool->extents, &id, sizeof id,
                                         sizeof *extent + pages * sizeof *extent->pages);
    if (!extent)
        return NULL;
    extent->place = offer->place;
    extent->descriptor = -1;
    extent->sealed = sealed;
    extent->origin = offer->origin;
    for (uint32_t page = 0; page < pages; page++)
        extent->bytes += digest_known(digests[page]) ? offer->place.page_size : 0;
    /* It is idle only until it is held below, which must not bring on a search for expired ones. */
    extent->linger = FOREVER;
    if (!place_on_gpu(pool, extent) || !index_add(&pool->index, extent, digests) ||
        !forecast_add(&pool->forecast, extent, &holder->hello, offer) ||
        !pool_hold(pool, holder, extent)) {
        remove_extent(pool, extent);
        return NULL;
    }
    extent->descriptor = descriptor;
    extent->passing = offer->passing;
    extent->has_strangers = offer->has_strangers;
    extent->linger = MIN(holder->hello.linger, FOREVER);

    if (replaced && descriptor < 0) {
        extent->descriptor = replaced->descriptor;
        replaced->descriptor = -1;
    }
    extent->refused = offer->refuses;
    if (replaced && replaced->wanted)
        offers_want(extent);
    if (replaced) {
        models_inherit(extent, replaced);
        pool_supersede(pool, replaced);
    }
    return extent;
}

static struct gpu_bytes *bytes_on(const struct holder *holder, struct gpu_id gpu) {
    return table_find(&holder->bytes_by_gpu, &gpu, sizeof gpu);
}

static struct holding *find_holding(const struct holder *holder, uint64_t id) {
    return table_find(&holder->holdings, &id, sizeof id);
}

static struct holding *add_holding(struct pool *pool, struct holder *holder,
                                   struct extent *extent) {
    const struct gpu_id *gpu = &extent->place.gpu;
    struct gpu_bytes *sum = table_obtain(&holder->bytes_by_gpu, gpu, sizeof *gpu, sizeof *sum);
    struct holding *holding =
        sum ? table_obtain(&holder->holdings, &extent->id, sizeof extent->id, sizeof *holding)
            : NULL;
    if (!holding)
        return NULL;
    if (!models_hold(&pool->models, extent, holder->hello.model, holder->hello.label)) {
        table_delete(&holder->holdings, holding);
        return NULL;
    }
    holding->extent = extent;
    sum->bytes += extent_bytes(extent);
    return holding;
}

bool pool_hold(struct pool *pool, struct holder *holder, struct extent *extent) {
    struct holding *holding = find_holding(holder, extent->id);
    if (!holding)
        holding = add_holding(pool, holder, extent);
    if (!holding)
        return false;
    holding->references++;
    extent->owner = extent->sealed ? NULL : holder;
    extent->passing &= digest_equal(extent->last_holder, holder->hello.client);
    extent->last_holder = holder->hello.client;
    if (extent->references++)
        extent->gpu->totals.saved_bytes += extent_bytes(extent);
    else
        end_idling(pool, extent);
    return true;
}

static void drop_references(struct pool *pool, struct holder *holder, struct holding *holding,
                            uint64_t count) {
    struct extent *extent = holding->extent;
    uint64_t bytes = extent_bytes(extent);
    holding->references -= count;
    if (!holding->references) {
        models_let_go(extent, holder->hello.model);
        bytes_on(holder, extent->place.gpu)->bytes -= bytes;
        table_delete(&holder->holdings, holding);
    }
    extent->references -= count;
    extent->gpu->totals.saved_bytes -= (extent->references ? count : count - 1) * bytes;
    if (extent->references)
        return;

    offers_end(extent);
    /* Idle, it keeps all of its handle alive. */
    extent->bytes = place_pages(&extent->place) * extent->place.page_size;
    extent->gpu->totals.pool_bytes += extent->bytes - bytes;
    if (extent->is_superseded)
        models_remove(&pool->models, extent, false);
    const bool stays = extent->linger > 0 && !extent->passing && extent->descriptor >= 0;
    if (!stays)
        extent->linger = FOREVER; /* as in pool_add() */
    begin_idling(pool, extent);
    struct evict_request surplus = {
        .gpu = extent->place.gpu, .bytes = excess(extent->gpu->totals.idle_bytes, pool->max_idle)};
    if (stays)
        pool_evict(pool, NULL, &surplus);
    else
        remove_extent(pool, extent);
}

uint64_t pool_references(const struct holder *holder, uint64_t id) {
    const struct holding *holding = find_holding(holder, id);
    return holding ? holding->references : 0;
}

void pool_release(struct pool *pool, struct holder *holder, uint64_t id) {
    struct holding *holding = find_holding(holder, id);
    if (holding)
        drop_references(pool, holder, holding, 1);
}

bool pool_has_strangers(const struct holder *holder, uint64_t id) {
    const struct holding *holding = find_holding(holder, id);
    return holding && holding->extent->has_strangers;
}

bool pool_withdraw(struct pool *pool, struct holder *holder, uint64_t id, bool polite) {
    struct holding *holding = find_holding(holder, id);
    if (!holding || holding->extent->references > 1 ||
        (polite && forecast_others_expect(&holder->expectations, holding->extent)))
        return false;
    holding->extent->linger = 0;
    /* Its owner may be about to offer the same pages in other extents. */
    holding->extent->is_superseded |= !holding->extent->sealed && holding->extent->wanted;
    drop_references(pool, holder, holding, 1);
    return true;
}

void pool_drop_holder(struct pool *pool, struct holder *holder) {
    for (struct holding *holding; (holding = table_first(&holder->holdings));)
        drop_references(pool, holder, holding, holding->references);
    table_clear(&holder->bytes_by_gpu);
    swapping_forget(pool, holder);
    forecast_end_expectations(&pool->forecast, &holder->expectations);
    pool->last_death = pool->now;
    if (holder->prev)
        DL_DELETE(pool->holders, holder);
}

void pool_declare_ready(struct pool *pool, const struct holder *holder) {
    models_begin_ready(&pool->models);
    for (struct holding *each = table_first(&holder->holdings); each; each = table_next(each))
        models_add_ready(&pool->models, each->extent, holder->hello.model);
}

static struct pool_gpu *find_gpu(const struct pool *pool, struct gpu_id gpu) {
    return table_find(&pool->gpus, &gpu, sizeof gpu);
}

static bool is_meant(const struct extent *extent, const struct holder *caller,
                     const struct evict_request *request) {
    return (!digest_known(request->model) || models_include(extent, request->model)) &&
           (!request->only_own ||
            (caller && digest_equal(extent->last_holder, caller->hello.client)));
}

struct evict_reply pool_evict(struct pool *pool, const struct holder *caller,
                              const struct evict_request *request) {
    const bool everywhere = gpu_id_equal(request->gpu, (struct gpu_id){0});
    struct evict_reply gone = {0};
    for (int spares_own = caller != NULL; spares_own >= 0; spares_own--) {
        const struct pool_gpu *gpu = find_gpu(pool, request->gpu);
        struct extent *next = everywhere ? pool->idle : gpu ? gpu->idle : NULL;
        while (next && gone.bytes < request->bytes) {
            struct extent *extent = next;
            next = everywhere ? extent->newer : extent->newer_on_gpu;
            if (!is_meant(extent, caller, request) ||
                (spares_own && models_include(extent, caller->hello.model)))
                continue;
            gone.bytes += extent_bytes(extent);
            gone.extents++;
            remove_extent(pool, extent);
        }
    }
    return gone;
}

void pool_expire(struct pool *pool) {
    if (pool->now < pool->next_expiry)
        return;
    pool->next_expiry = FOREVER;
    for (struct extent *next = pool->idle; next;) {
        struct extent *extent = next;
        next = extent->newer;
        if (extent->expiry <= pool->now)
            remove_extent(pool, extent);
        else
            pool->next_expiry = MIN(pool->next_expiry, extent->expiry);
    }
}

struct usage_reply pool_usage(const struct pool *pool, const struct holder *holder,
                              struct gpu_id gpu) {
    const struct pool_gpu *entry = find_gpu(pool, gpu);
    const struct gpu_bytes *own = bytes_on(holder, gpu);
    uint64_t referenced = own ? own->bytes : 0;
    return (struct usage_reply){
        .idle_bytes = entry ? entry->totals.idle_bytes : 0,
        .own_model_bytes = models_held_bytes(&pool->models, gpu, holder->hello.model) - referenced,
        .referenced_bytes = referenced,
        .model_ready = models_is_ready(&pool->models, gpu, holder->hello.model),
        .model_is_idle =
            models_is_idle(&pool->models, gpu, holder->hello.model, !holder->hello.seals_at_once),
        .wanted_bytes = offers_wanted_of_others(pool, holder, gpu),
        .has_just_freed = pool->now < pool->freed_until,
        .backup_bytes = pool->backup_bytes,
        .since_death = pool->last_death < 0 ? FOREVER : pool->now - pool->last_death};
}

uint32_t pool_list_gpus(const struct pool *pool, uint64_t skip, struct gpu_listing *rows,
                        uint32_t capacity) {
    uint32_t count = 0;
    const struct pool_gpu *gpu = table_first(&pool->gpus);
    for (uint64_t seen = 0; gpu && count < capacity; gpu = table_next(gpu), seen++)
        if (seen >= skip)
            rows[count++] = gpu->totals;
    return count;
}
