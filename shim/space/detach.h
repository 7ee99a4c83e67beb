/* Makes read-only extents private and writable at the same address. */
#ifndef WEIGHTPOOL_SPACE_DETACH_H
#define WEIGHTPOOL_SPACE_DETACH_H

#include "shim/space/extent.h"

/* Pages of an allocation. Every extent that has one of them is meant. */
struct detachment {
    struct allocation *allocation;
    uint32_t first, end;
    const char *kernel; /* that may write, or NULL for a write that is certain */
};

/* The size of the read-only extents. */
size_t detach_bytes(struct detachment detachment);

/* Those that this process alone uses, at no cost in memory. Needs a drained GPU. */
void detach_in_place(struct detachment detachment);

/* The first step of that, which needs no drain: they leave the pool, and stay sealed. */
void detach_withdraw(struct detachment detachment);

/* The size of the first read-only extent, or 0. */
size_t detach_next_bytes(struct detachment detachment);

/* Replaces that one by a copy. Needs a drained GPU. With `loans`, a shared extent is not given up,
 * but held on that list, for detach_undo() or extent_destroy(). */
CUresult detach_next_by_copy(struct detachment detachment, struct extent **loans, int64_t deadline);

/* The allocation in which a copy still stands exactly in the place of this loan, or NULL. */
struct allocation *detach_lender(const struct extent *loan);

/* Takes over the loan, and maps it in place of that copy, whose bytes must equal it. Needs a
 * drained GPU. If the driver fails, the copy stays. */
void detach_undo(struct allocation *allocation, struct extent *loan);

/* Drains, and detaches all of them: in place where it can, and otherwise by copy. */
CUresult detach_for_write(struct allocation *allocation, uint32_t first, uint32_t end,
                          int64_t deadline);

#endif
