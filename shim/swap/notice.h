/* This process's notice, in its row of the ledger: whether it works, and what it could give up. */
#pragma once

#include "shim/arbiter/ledger.h"
#include "shim/space/extent.h"

/* Counts what it could give up, and writes the notice. Needs the lock. */
void notice_update(void);

/* Brings the rest of it up to date, which shows that the process lives. Needs no lock. */
void notice_stamp(struct notice *notice);

/* Swapping out has failed, so it offers nothing for a while. Needs the lock. */
void notice_note_obstacle(const struct failure *failure);

/* It was to yield, and its work did or did not pause. Needs the lock. */
void notice_note_pause(bool has_paused);
/* Whether nobody should wait for its work to pause. Needs no lock. */
bool notice_is_stuck(void);

/* Since when the process has had no work for the GPU. A launch reads no clock: each tick sets a
 * flag of the gate, which the next submission clears. Only the tick needs the lock. */
struct idleness {
    int64_t used_at, ready_at; /* as in a standing */
    bool working;
};

struct idleness idleness_read(void);
void idleness_tick(void);
/* A submission has found a flag of the gate set. */
void idleness_note_work(void);
/* Counts the idle time as over until the next submission, for `weightpool sleep`. */
void idleness_waive(void);

/* The extents that this process could give up. Needs the lock, and the list is good while that is
 * held. */
struct candidate {
    struct allocation *allocation;
    struct extent *extent;
    /* The processes that map it, or 0 if one of them will not give it up. */
    uint8_t users;
};

struct candidates {
    struct candidate *items;
    size_t count;
};

/* As `by`: all users count that have an idle time, busy or not. */
#define ANY_TIME (FOREVER - 1)

/* Declares the list for one GPU, with the users that are idle `by` that time. It is in the order in
 * which they should go: weights that come free at once, since they are copied only the first time;
 * then private memory; then weights that others must give up too; last, those that must stay. */
#define CANDIDATES_SCOPE(name, device, by)                                                         \
    SCOPED(candidates_free) const struct candidates name = candidates_list(device, by)

struct candidates candidates_list(const struct device *device, int64_t by);
void candidates_free(const struct candidates *candidates);
