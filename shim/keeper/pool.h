/* The extents of every GPU: who holds them, how long they stay idle, and which go first. It knows
 * no socket and no clock, and its only system call closes a descriptor. */
#pragma once

#include "shim/keeper/closing.h"
#include "shim/keeper/forecast.h"
#include "shim/keeper/index.h"
#include "shim/keeper/models.h"
#include "shim/keeper/notes.h"
#include "shim/rules/thresholds.h"

/* One holder's references to one extent. */
struct holding {
    struct table_node node;
    uint64_t id;
    struct extent *extent;
    uint64_t references;
};

struct gpu_bytes {
    struct table_node node;
    struct gpu_id gpu;
    uint64_t bytes;
};

/* A client, as the pool sees it. It starts as its HELLO and zeros. */
struct holder {
    struct hello_request hello;
    struct table holdings, bytes_by_gpu, expectations;
    struct holder *prev, *next;
    uint64_t wanted_offers; /* offers.c */
    /* swapping.c */
    struct table backups;
    bool swaps;
    int64_t ready_at;
};

struct pool {
    int64_t now;       /* its owner keeps this current */
    uint64_t max_idle; /* bytes on each GPU */
    uint64_t last_id;
    int64_t last_death;  /* or -1 */
    int64_t freed_until; /* the memory of the last extent that went is back by then */
    int64_t next_expiry; /* no idle extent expires earlier */
    struct table extents, gpus;
    struct extent *idle;    /* longest idle first */
    struct holder *holders; /* oldest first */
    struct index index;
    struct forecast forecast;
    struct models models;
    struct notes notes;
    struct table backups;   /* swapping.c */
    uint64_t backup_bytes;  /* likewise */
    struct table faults;    /* faults.c */
    struct closing closing; /* its owner gives it turns */
};

void pool_init(struct pool *pool, uint64_t max_idle);

/* Every holder must have been dropped. */
void pool_finish(struct pool *pool);

/* Adds an extent with one reference, in place of the offer that it replaces, and takes the
 * descriptor. NULL if memory runs out: then nothing has changed. */
struct extent *pool_add(struct pool *pool, struct holder *holder, const struct offer_request *offer,
                        const struct digest *digests, bool sealed, int descriptor);
/* The holder's offer with that id, or NULL. */
struct extent *pool_offer_of(const struct holder *holder, uint64_t id);
/* Removes an idle extent, or an offer, without ending its model's readiness. */
void pool_supersede(struct pool *pool, struct extent *extent);

/* Adds a reference. Fails only if memory runs out. */
bool pool_hold(struct pool *pool, struct holder *holder, struct extent *extent);

uint64_t pool_references(const struct holder *holder, uint64_t id);

/* Drops one reference, if the holder has any. */
void pool_release(struct pool *pool, struct holder *holder, uint64_t id);

/* Whether that extent of the holder may have users that the pool does not know. */
bool pool_has_strangers(const struct holder *holder, uint64_t id);

/* Removes the extent if the holder's one reference is all that it has. */
bool pool_withdraw(struct pool *pool, struct holder *holder, uint64_t id, bool polite);

/* The holder has died: drops all that it held and expected. */
void pool_drop_holder(struct pool *pool, struct holder *holder);

void pool_declare_ready(struct pool *pool, const struct holder *holder);

/* `caller` may be NULL. */
struct evict_reply pool_evict(struct pool *pool, const struct holder *caller,
                              const struct evict_request *request);

/* Removes extents whose linger time is over. */
void pool_expire(struct pool *pool);

struct usage_reply pool_usage(const struct pool *pool, const struct holder *holder,
                              struct gpu_id gpu);

/* Returns the number of rows that it filled. */
uint32_t pool_list_gpus(const struct pool *pool, uint64_t skip, struct gpu_listing *rows,
                        uint32_t capacity);
