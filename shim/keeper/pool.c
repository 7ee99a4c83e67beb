#include "shim/keeper/pool.h"

#include <unistd.h>
#include <utlist.h>

#include "shim/keeper/index.h"
#include "shim/keeper/models.h"

struct pool_gpu {
    struct table_node node;
    struct gpu_listing totals; /* starts with the key */
    struct extent *idle;
};

/* `users` counts clients in the pool's table, and that client's uses in a client's. */
struct backup {
    struct table_node node;
    struct digest contents;
    int descriptor;
    uint64_t users, bytes;
};

void pool_init(struct pool *pool, uint64_t max_idle) {
    *pool = (struct pool){.max_idle = max_idle, .last_death = -1, .next_expiry = FOREVER};
}

/* Closes it now, if this turn has not had its fill. */
static void close_in_turn(struct closing *closing, int descriptor) {
    if (closing->closed >= MOST_CLOSES_AT_ONCE &&
        array_make_room(&closing->waiting, closing->count, &closing->capacity, sizeof descriptor)) {
        closing->waiting[closing->count++] = descriptor;
    } else {
        close(descriptor);
        closing->closed++;
    }
}

void pool_close_waiting(struct pool *pool) {
    struct closing *closing = &pool->closing;
    for (closing->closed = 0; closing->count && closing->closed < MOST_CLOSES_AT_ONCE;
         closing->closed++)
        close(closing->waiting[--closing->count]);
}

void pool_finish(struct pool *pool) {
    pool_evict(pool, NULL, &(struct evict_request){.bytes = UINT64_MAX});
    while (pool->closing.count)
        pool_close_waiting(pool);
    free(pool->closing.waiting);
    notes_finish(&pool->notes);
}

static void begin_idling(struct pool *pool, struct extent *extent) {
    extent->expiry = MIN(pool->now + extent->linger, FOREVER);
    pool->next_expiry = MIN(pool->next_expiry, extent->expiry);
    DL_APPEND2(pool->idle, extent, older, newer);
    DL_APPEND2(extent->gpu->idle, extent, older_on_gpu, newer_on_gpu);
    extent->gpu->totals.idle_bytes += extent->bytes;
}

static void end_idling(struct pool *pool, struct extent *extent) {
    if (!extent->older) /* even the head of the list has one */
        return;
    DL_DELETE2(pool->idle, extent, older, newer);
    DL_DELETE2(extent->gpu->idle, extent, older_on_gpu, newer_on_gpu);
    extent->older = NULL;
    extent->gpu->totals.idle_bytes -= extent->bytes;
}

/* Takes an extent without references apart, however far pool_add() had got with it. */
static void remove_extent(struct pool *pool, struct extent *extent) {
    models_remove(pool, extent);
    forecast_remove(pool, extent);
    index_remove(pool, extent);
    if (extent->gpu) {
        end_idling(pool, extent);
        extent->gpu->totals.pool_bytes -= extent->bytes;
        if (--extent->gpu->totals.extents == 0)
            table_delete(&pool->gpus, extent->gpu);
    }
    if (extent->descriptor >= 0) {
        close_in_turn(&pool->closing, extent->descriptor);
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
    extent->gpu->totals.pool_bytes += extent->bytes;
    return true;
}

struct holding *pool_holding(const struct holder *holder, uint64_t id) {
    return table_find(&holder->holdings, &id, sizeof id);
}

struct extent *pool_offer_of(const struct holder *holder, uint64_t id) {
    const struct holding *holding = pool_holding(holder, id);
    return holding && !holding->extent->sealed ? holding->extent : NULL;
}

void pool_want(struct extent *extent) {
    if (!extent->owner || extent->wanted || extent->refused)
        return;
    extent->wanted = true;
    extent->owner->wanted_offers++;
}

void pool_supersede(struct pool *pool, struct extent *extent) {
    extent->is_superseded = true;
    if (extent->owner)
        pool_withdraw(pool, extent->owner, extent->id);
    else
        remove_extent(pool, extent);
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
    if (!place_on_gpu(pool, extent) || !index_add(pool, extent, digests) ||
        !forecast_add(pool, extent, holder, offer) || !pool_hold(pool, holder, extent)) {
        remove_extent(pool, extent);
        return NULL;
    }
    extent->descriptor = descriptor;
    extent->passing = offer->passing;
    extent->has_strangers = offer->has_strangers;
    extent->refused = offer->refuses;
    extent->linger = MIN(holder->hello.linger, FOREVER);
    if (!replaced)
        return extent;

    if (descriptor < 0) {
        extent->descriptor = replaced->descriptor;
        replaced->descriptor = -1;
    }
    if (replaced->wanted)
        pool_want(extent);
    models_inherit(extent, replaced);
    pool_supersede(pool, replaced);
    return extent;
}

static struct gpu_bytes *bytes_on(const struct holder *holder, struct gpu_id gpu) {
    return table_find(&holder->bytes_by_gpu, &gpu, sizeof gpu);
}

bool pool_hold(struct pool *pool, struct holder *holder, struct extent *extent) {
    const struct gpu_id *gpu = &extent->place.gpu;
    struct gpu_bytes *sum = table_obtain(&holder->bytes_by_gpu, gpu, sizeof *gpu, sizeof *sum);
    struct holding *holding =
        sum ? table_obtain(&holder->holdings, &extent->id, sizeof extent->id, sizeof *holding)
            : NULL;
    if (!holding)
        return false;
    if (!holding->references && !models_hold(pool, extent, &holder->hello)) {
        table_delete(&holder->holdings, holding);
        return false;
    }
    holding->extent = extent;
    if (holding->references++ == 0)
        sum->bytes += extent->bytes;
    extent->owner = extent->sealed ? NULL : holder;
    extent->passing &= digest_equal(extent->last_holder, holder->hello.client);
    extent->last_holder = holder->hello.client;
    if (extent->references++)
        extent->gpu->totals.saved_bytes += extent->bytes;
    else
        end_idling(pool, extent);
    return true;
}

static void drop_references(struct pool *pool, struct holder *holder, struct holding *holding,
                            uint64_t count) {
    struct extent *extent = holding->extent;
    uint64_t bytes = extent->bytes;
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

    if (extent->wanted)
        holder->wanted_offers--;
    extent->wanted = extent->refused = false;
    extent->owner = NULL;
    /* Idle, it keeps all of its handle alive. */
    extent->bytes = place_pages(&extent->place) * extent->place.page_size;
    extent->gpu->totals.pool_bytes += extent->bytes - bytes;
    if (extent->linger <= 0 || extent->passing || extent->descriptor < 0) {
        remove_extent(pool, extent);
        return;
    }
    begin_idling(pool, extent);
    const uint64_t surplus = excess(extent->gpu->totals.idle_bytes, pool->max_idle);
    pool_evict(pool, NULL, &(struct evict_request){.gpu = extent->place.gpu, .bytes = surplus});
}

void pool_release(struct pool *pool, struct holder *holder, uint64_t id) {
    struct holding *holding = pool_holding(holder, id);
    if (holding)
        drop_references(pool, holder, holding, 1);
}

bool pool_withdraw(struct pool *pool, struct holder *holder, uint64_t id) {
    struct holding *holding = pool_holding(holder, id);
    if (!holding || holding->extent->references > 1)
        return false;
    holding->extent->linger = 0;
    /* Its owner may be about to offer the same pages in other extents. */
    holding->extent->is_superseded |= holding->extent->wanted;
    drop_references(pool, holder, holding, 1);
    return true;
}

enum reply_status pool_use_backup(struct pool *pool, struct holder *holder,
                                  const struct backup_request *request, int descriptor,
                                  int *existing) {
    const struct digest *key = &request->contents;
    const bool known = table_find(&pool->backups, key, sizeof *key);
    if (!known && descriptor < 0)
        return REPLY_ABSENT;
    struct backup *backup = table_obtain(&pool->backups, key, sizeof *key, sizeof *backup);
    struct backup *use =
        backup ? table_obtain(&holder->backups, key, sizeof *key, sizeof *use) : NULL;
    if (!use) {
        if (backup && !known)
            table_delete(&pool->backups, backup);
        return REPLY_EXHAUSTED;
    }
    backup->users += use->users++ == 0;
    if (known) {
        *existing = backup->descriptor;
        return REPLY_DUPLICATE;
    }
    backup->descriptor = descriptor;
    backup->bytes = request->bytes;
    pool->backup_bytes += backup->bytes;
    return REPLY_OK;
}

static void end_use(struct pool *pool, struct holder *holder, struct backup *use) {
    struct backup *backup = table_find(&pool->backups, &use->contents, sizeof use->contents);
    table_delete(&holder->backups, use);
    if (--backup->users == 0) {
        pool->backup_bytes -= backup->bytes;
        close_in_turn(&pool->closing, backup->descriptor);
        table_delete(&pool->backups, backup);
    }
}

void pool_drop_backup(struct pool *pool, struct holder *holder, struct digest contents) {
    struct backup *use = table_find(&holder->backups, &contents, sizeof contents);
    if (use && --use->users == 0)
        end_use(pool, holder, use);
}

void pool_add_holder(struct pool *pool, struct holder *holder) {
    DL_APPEND(pool->holders, holder);
}

void pool_drop_holder(struct pool *pool, struct holder *holder) {
    for (struct holding *holding; (holding = table_first(&holder->holdings));)
        drop_references(pool, holder, holding, holding->references);
    for (struct backup *use; (use = table_first(&holder->backups));)
        end_use(pool, holder, use);
    table_clear(&holder->bytes_by_gpu);
    table_clear(&holder->expectations);
    pool->last_death = pool->now;
    DL_DELETE(pool->holders, holder);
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
            gone.bytes += extent->bytes;
            gone.extents++;
            remove_extent(pool, extent);
        }
    }
    return gone;
}

void pool_expire(struct pool *pool) {
    notes_expire(&pool->notes, pool->now);
    if (pool->now < pool->next_expiry)
        return;
    pool->next_expiry = FOREVER;
    for (struct extent *extent = pool->idle, *next; extent; extent = next) {
        next = extent->newer;
        if (extent->expiry <= pool->now)
            remove_extent(pool, extent);
        else
            pool->next_expiry = MIN(pool->next_expiry, extent->expiry);
    }
}

static uint64_t wanted_of_others(const struct pool *pool, const struct holder *holder,
                                 struct gpu_id gpu) {
    uint64_t bytes = 0;
    for (const struct holder *other = pool->holders; other; other = other->next)
        for (const struct holding *each = table_first(&other->holdings);
             each && other != holder && other->wanted_offers; each = table_next(each))
            if (each->extent->wanted && gpu_id_equal(each->extent->place.gpu, gpu))
                bytes += each->extent->bytes;
    return bytes;
}

struct usage_reply pool_usage(const struct pool *pool, const struct holder *holder,
                              struct gpu_id gpu) {
    const struct pool_gpu *entry = find_gpu(pool, gpu);
    const struct gpu_bytes *own = bytes_on(holder, gpu);
    struct usage_reply usage = {.idle_bytes = entry ? entry->totals.idle_bytes : 0,
                                .referenced_bytes = own ? own->bytes : 0,
                                .wanted_bytes = wanted_of_others(pool, holder, gpu),
                                .has_just_freed = pool->now < pool->freed_until,
                                .backup_bytes = pool->backup_bytes,
                                .since_death =
                                    pool->last_death < 0 ? FOREVER : pool->now - pool->last_death};
    models_add_usage(pool, &holder->hello, gpu, &usage);
    usage.own_model_bytes -= usage.referenced_bytes;
    return usage;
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
