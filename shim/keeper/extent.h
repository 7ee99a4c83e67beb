/* An extent, as the keeper's modules know it. Each group of fields is kept by the module named. */
#pragma once

#include "shim/arbiter/protocol.h"
#include "shim/base/table.h"

struct extent_page {
    struct digest digest;
    struct extent *extent;
    struct extent_page *prev, *next; /* the pool's other pages with these bytes */
};

struct extent {
    /* pool.c */
    struct table_node node;
    uint64_t id;
    struct place place; /* where it was committed */
    int descriptor;     /* -1 while a client that has taken it fills its copy */
    uint64_t bytes;     /* in use, only those of the pages that are on offer */
    bool sealed, is_superseded;
    bool passing, has_strangers; /* as in struct offer_request */
    struct digest last_holder;
    struct pool_gpu *gpu;
    uint64_t references;
    int64_t linger, expiry;
    struct extent *older, *newer;               /* while idle, in the whole pool */
    struct extent *older_on_gpu, *newer_on_gpu; /* likewise, on its GPU */
                                                /* offers.c, while it is offered and in use */
    struct holder *owner;
    uint64_t origin;
    bool wanted, refused;

    /* forecast.c */
    struct source *sources;
    /* models.c */
    struct membership *memberships;
    /* index.c */
    struct span *span;
    struct extent *prev_in_span, *next_in_span;
    struct extent_page pages[];
};

static inline uint32_t place_pages(const struct place *place) {
    return place->end - place->first;
}

static inline uint64_t extent_bytes(const struct extent *extent) {
    return extent->bytes;
}
