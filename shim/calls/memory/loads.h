/* Decides which of the allocations that the driver serves best are a load's, and so become ours:
 * small ones, and stream-ordered ones once the first load is over. Nothing here needs the lock. */
#pragma once

#include "shim/rules/filling.h"
#include "shim/space/allocation.h"

extern THREAD_LOCAL struct filling thread_filling;

/* The series that a small allocation continues, or NULL. */
struct series *load_find_series(size_t size);

static inline struct series *load_series_for(size_t size) {
    return UNLIKELY(thread_filling.series_count) ? load_find_series(size) : NULL;
}

/* For a large stream-ordered allocation. */
enum load_guess {
    GUESS_REQUEST,
    GUESS_LOAD,
    GUESS_ASK_THE_POOL, /* which is done once for each size */
};

enum load_guess load_guess(size_t size);

/* The pool has no more allocations of this size than the process. */
void load_note_not_in_pool(size_t size);

/* The program frees this block of ours. Needs the lock. */
void load_note_freed(const struct allocation *allocation, struct block block);
