/* The one way to change what lies behind addresses that the program uses, and keep their contents.
 * A detach, a trial, a cut, a trim, a swap, a wake and an export all go like this:
 *
 *   moves_add*()    gate open: get the new memory, and copy what cannot change
 *   moves_apply()   gate closed: skip what is out of date, copy the rest, and remap
 *   moves_finish()  gate open: release the old memory
 *
 * Making and releasing memory takes far longer than copying it, which is why the gate is open then.
 * The lock may be let go between the steps. After any failure the old mappings stand.
 *
 * An absent page has no mapping to replace and needs no drain, so backing.h serves it. */
#pragma once

#include "shim/space/extent.h"

struct move {
    struct pages pages; /* whole extents */
    const struct device *device;
    uint64_t serial, stamp; /* of the allocation, and the newest of those extents' */
    /* Adjacent extents: the new ones until it is applied, and then the old ones. The caller may
     * take those over before they are released. */
    struct extent *extents;
    bool filled, applied;
    const char *kernel; /* for whose sake it is made, or NULL */
    struct move *prev, *next;
};

/* All zero means none. */
struct moves {
    struct move *list;
    uint64_t bytes; /* of new memory that waits to be applied */
    /* The caller keeps the lock until it finishes, so a copy runs while the next memory is made. */
    bool overlaps;
    /* Also, the GPU has drained and gets no work until then, so each move is applied at once. */
    bool at_rest;
    /* Called for a move that is filled and no longer staged, just before it is remapped. */
    void (*before_landing)(const struct move *move);

    uint64_t copied_bytes;   /* since it was all zero */
    uint64_t announced_gpus; /* whose other processes were told that memory will come back */
    CUresult failure;        /* of a step that ran behind the call that began it */
    struct move *landing;    /* to be remapped when its copy has ended */
    struct staging {
        const struct device *device;
        CUdeviceptr address;
        size_t size;
    } copying;
};

/* Gives mapped pages, a cell's worth at most, one new private extent. A handle cannot be cut, so
 * what their old extents have on either side gets new ones too. */
CUresult moves_add_copy(struct moves *moves, struct pages pages, struct terms terms);
/* Takes over an extent that is not mapped, and has the pages of whole mapped ones. It gets their
 * bytes unless it is `filled` with them already. Its state decides its access. */
CUresult moves_add(struct moves *moves, struct allocation *allocation, struct extent *extent,
                   bool filled);
/* With `overlaps`: waits for the copy that is running. */
CUresult moves_await(struct moves *moves);
/* Needs a drained GPU. Stops at the first failure. */
CUresult moves_apply(struct moves *moves);
CUresult moves_drain_and_apply(struct moves *moves);
/* Releases what was applied or is out of date. The rest can still be applied. */
void moves_tidy(struct moves *moves);
void moves_finish(struct moves *moves);
/* All three steps and the drain, for one moves_add_copy(). */
CUresult move_to_copy(struct pages pages, struct terms terms);

/* Whether its extents are still the ones that it was made for, and may be replaced. */
bool move_is_current(const struct move *move);
