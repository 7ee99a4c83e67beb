/* Changes what lies behind addresses that the program uses, and keeps their contents. All of it
 * needs a drained GPU, unless it says otherwise. On failure the old mappings stand. */
#ifndef WEIGHTPOOL_SPACE_REMAP_H
#define WEIGHTPOOL_SPACE_REMAP_H

#include "shim/space/extent.h"

/* Enough for each page of a cell, where pages have the usual 2 MiB. */
#define MOST_FRESH_EXTENTS 32

/* Creating and releasing memory takes far longer than copying it, and needs no drain, so both are
 * done with the gate open. */
struct exchange {
    struct allocation *allocation;
    struct extent *fresh[MOST_FRESH_EXTENTS]; /* adjacent, and they cover whole old extents */
    size_t count;
    struct device *copies_on; /* if they are new memory, and not the pool's */
    struct extent *spent;     /* the old extents, once they are replaced */
};

/* Needs no drain. Makes a new private extent for a cell's worth of mapped pages at most. What the
 * old extents have on either side gets one too, since a handle cannot be cut. Behind the pages it
 * gets one for each cut that is due there, which saves copying that again. remap_finish() must
 * follow, even if it fails. After letting go of the lock, check the old extents' stamps. */
CUresult remap_prepare_copy(struct exchange *exchange, struct allocation *allocation,
                            uint32_t first, uint32_t end, int64_t deadline);

/* Copies what its pages hold into a private extent that is not mapped. That needs no drain if they
 * are read-only. */
CUresult remap_fill(struct allocation *allocation, struct extent *fresh);

/* Needs no drain. Takes over a held or filled extent with the pages and bytes of a mapped one. */
struct exchange remap_prepare_attach(struct allocation *allocation, struct extent *held);

/* Puts the new extents in the place of the old. */
CUresult remap_apply(struct exchange *exchange);

/* Needs no drain. Destroys the old extents, or the new ones if they were not applied. */
void remap_finish(struct exchange *exchange);

/* All three steps of a copy, and the drain. */
CUresult remap_to_copy(struct allocation *allocation, uint32_t first, uint32_t end,
                       int64_t deadline);

/* The same with a new extent for each of those that one exchange has put there. */
CUresult remap_to_like(struct allocation *allocation, uint32_t first, uint32_t end,
                       int64_t deadline);

/* Maps these pages' extents again, after a failure has left them unmapped. */
void remap_restore(const struct allocation *allocation, uint32_t first, uint32_t end);

/* PRIVATE to SEALED. On failure it is sealed only if it could not be made writable again. */
CUresult remap_seal(struct allocation *allocation, struct extent *extent);

/* SEALED to PRIVATE. */
CUresult remap_unseal(struct allocation *allocation, struct extent *extent);

#endif
