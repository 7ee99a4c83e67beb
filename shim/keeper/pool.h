/* The extents of every GPU: who holds them, how long they stay idle, and which go first. For
 * swapping, it also holds the one host copy of each extent that was swapped out. It knows no socket
 * and no clock, and its only system call closes a descriptor.
 *
 * A group of fields that names another file is kept by that one. */
#pragma once

#include "shim/keeper/notes.h"

struct extent_page {
    struct digest digest;
    struct extent *extent;
    struct extent_page *prev, *next; /* the pool's other pages with these bytes */
};

struct extent {
    struct table_node node;
    uint64_t id;
    struct place place; /* where it was committed */
    int descriptor;     /* -1 while a client that has taken it fills its copy */
    uint64_t bytes;     /* in use, only those of the pages that are on offer */
    bool sealed;
    bool is_superseded;          /* so its model stays ready when it goes */
    bool passing, has_strangers; /* as in struct offer_request */
    struct digest last_holder;
    struct pool_gpu *gpu;
    uint64_t references;
    int64_t linger, expiry;
    struct extent *older, *newer;               /* while idle, in the whole pool */
    struct extent *older_on_gpu, *newer_on_gpu; /* likewise, on its GPU */

    /* While it is offered and in use. */
    struct holder *owner;
    uint64_t origin;
    bool wanted, refused;

    /* models.c */
    struct membership *memberships;
    /* index.c */
    struct source *sources;
    struct span *span;
    struct extent *prev_in_span, *next_in_span;
    struct extent_page pages[];
};

static inline uint32_t page_offset(const struct extent_page *page) {
    return (uint32_t)(page - page->extent->pages);
}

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

/* A client, as the pool sees it, or a command, which holds nothing. It starts as its HELLO and
 * zeros. */
struct holder {
    struct hello_request hello;
    struct table holdings, bytes_by_gpu, backups;
    struct table expectations; /* index.c */
    struct holder *prev, *next;
    uint64_t wanted_offers;
    uint64_t has_seen; /* the id of the newest extent at its last COVER */
    bool swaps;
    int64_t ready_at;
};

struct pool {
    int64_t now;       /* its owner keeps this current */
    uint64_t max_idle; /* bytes on each GPU */
    uint64_t last_id, backup_bytes;
    int64_t last_death;  /* or -1 */
    int64_t freed_until; /* the memory of the last extent that went is back by then */
    int64_t next_expiry; /* no idle extent expires earlier */
    struct table extents, gpus, backups;
    struct extent *idle;                          /* longest idle first */
    struct holder *holders;                       /* oldest first */
    struct table cells, postings, sizes, origins; /* index.c */
    struct table models;                          /* models.c */
    uint64_t declarations;                        /* likewise */
    struct notes notes;

    /* Descriptors are closed a few in each turn of the keeper's loop. The last close of one frees
     * its memory under a lock of the driver, so hundreds in a row would outlast a request's
     * deadline. */
    struct closing {
        int *waiting;
        size_t count, capacity;
        unsigned closed; /* in this turn */
    } closing;
};

void pool_init(struct pool *pool, uint64_t max_idle);

/* Every holder must have been dropped. */
void pool_finish(struct pool *pool);

/* Begins a turn, with the descriptors that are waiting. */
void pool_close_waiting(struct pool *pool);

/* Removes extents whose linger time is over, and marks of faults whose time is. */
void pool_expire(struct pool *pool);

void pool_add_holder(struct pool *pool, struct holder *holder);

/* The holder has died: drops all that it held and expected. */
void pool_drop_holder(struct pool *pool, struct holder *holder);

/* Adds an extent with one reference, in place of the offer that it replaces, and takes the
 * descriptor. NULL if memory runs out: then nothing has changed. */
struct extent *pool_add(struct pool *pool, struct holder *holder, const struct offer_request *offer,
                        const struct digest *digests, bool sealed, int descriptor);
/* The holder's offer with that id, or NULL. */
struct extent *pool_offer_of(const struct holder *holder, uint64_t id);
/* Removes an idle extent, or an offer, without ending its model's readiness. */
void pool_supersede(struct pool *pool, struct extent *extent);

/* Has the owner of an offer told that another waits for it to be sealed. */
void pool_want(struct extent *extent);

/* Adds a reference. Fails only if memory runs out. */
bool pool_hold(struct pool *pool, struct holder *holder, struct extent *extent);

/* NULL if it has no reference to that extent. */
struct holding *pool_holding(const struct holder *holder, uint64_t id);

/* Drops one reference, if the holder has any. */
void pool_release(struct pool *pool, struct holder *holder, uint64_t id);

/* Removes the extent if the holder's one reference is all that it has. */
bool pool_withdraw(struct pool *pool, struct holder *holder, uint64_t id);

/* `caller` may be NULL. */
struct evict_reply pool_evict(struct pool *pool, const struct holder *caller,
                              const struct evict_request *request);

struct usage_reply pool_usage(const struct pool *pool, const struct holder *holder,
                              struct gpu_id gpu);

/* Returns the number of rows that it filled. */
uint32_t pool_list_gpus(const struct pool *pool, uint64_t skip, struct gpu_listing *rows,
                        uint32_t capacity);

/* Answers BACKUP. With REPLY_OK it takes the descriptor, and with REPLY_DUPLICATE it sets *existing
 * to its own. */
enum reply_status pool_use_backup(struct pool *pool, struct holder *holder,
                                  const struct backup_request *request, int descriptor,
                                  int *existing);

/* Ends one use of a backup, if the holder has any. */
void pool_drop_backup(struct pool *pool, struct holder *holder, struct digest contents);
