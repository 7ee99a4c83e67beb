/* Makes read-only extents private and writable at the same address, in three steps. Preparing asks
 * the keeper and makes the copies, which needs no drain, since nothing can change their source.
 * Applying only remaps. Tidying releases what was replaced, once the gate is open again. */
#pragma once

#include "shim/space/extent.h"

/* Pages of an allocation. Every extent that has one of them is meant. */
struct detachment {
    struct allocation *allocation;
    uint32_t first, end;
    const char *kernel; /* that may write, or NULL for a write that is certain */
};

/* Whether any of them is read-only. */
bool detach_is_due(struct detachment detachment);

/* Those that this process alone uses leave the pool, and stay sealed. */
void detach_withdraw(struct detachment detachment);

/* The same, so that they can be made writable at no cost in memory. */
void detach_prepare_in_place(struct detachment detachment);

/* After that: the size of those that still need a copy, and of the first of them, or 0. */
size_t detach_bytes(struct detachment detachment);
size_t detach_next_bytes(struct detachment detachment);

/* Makes a spare for that first one. Spares outlast a drain that fails, until they are dropped. */
CUresult detach_prepare_next(struct detachment detachment, struct terms terms);

/* What the memory limit leaves for more spares. */
uint64_t detach_headroom(const struct device *device);

/* Whether applying has anything to do. */
bool detach_is_prepared(struct detachment detachment);

/* These two need a drained GPU. The first makes writable what needs no copy, or gives RESULT_BUSY
 * if one needs a copy after all. The second maps all spares. With `loans`, a shared extent is not
 * given up, but held on that list, for detach_undo() or detach_spend(). */
CUresult detach_apply_in_place(struct detachment detachment);
CUresult detach_apply_copies(struct extent **loans);

/* Leaves an extent that is not mapped to the next detach_tidy(). */
void detach_spend(struct extent *extent);

void detach_tidy(void);

/* Whether this thread has made spares since it last dropped them. Needs no lock. */
bool detach_has_spares(void);

/* When a call will not try again. */
void detach_drop_spares(void);

/* The allocation in which a copy still stands exactly in the place of this loan, or NULL. */
struct allocation *detach_lender(const struct extent *loan);

/* Takes over the loan, and maps it in place of that copy, whose bytes must equal it. Needs a
 * drained GPU. If the driver fails, the copy stays. */
void detach_undo(struct allocation *allocation, struct extent *loan);

/* All the steps, and the drain, for all of them: in place where it can, and otherwise by copy. */
CUresult detach_for_write(struct allocation *allocation, uint32_t first, uint32_t end,
                          struct terms terms);
