/* How a tensor that kernels made turns out to be weights, and what finding that out may cost.
 *
 *   NEW ---.              first look          second look
 *           >-> LISTENED ------------> LOOKED ------------> CONFIRMED
 *   UNREAD -'      ^---------- touched ---'---------------------'
 *
 * Time passes in periods. A tensor gets its first look after a period in which trusted readers used
 * it and nothing else did, and its second after two more. Each setback doubles those two, and the
 * third makes it a BUFFER for good. When listening ends, the rest are UNREAD. */
#pragma once

#include "shim/rules/thresholds.h"

enum watch_stage {
    WATCH_NEW, /* a reason to listen */
    WATCH_UNREAD,
    WATCH_BUFFER,
    WATCH_LISTENED,
    WATCH_LOOKED,
    WATCH_CONFIRMED,
};

enum watch_event {
    WATCH_LISTENING_BEGINS,
    WATCH_LISTENING_ENDS,
    WATCH_IS_READ,    /* for a period, by trusted readers alone */
    WATCH_IS_TOUCHED, /* by anything that may write, or a look at it proved nothing */
    WATCH_PASSES_LOOK,
    WATCH_CHANGED_UNSEEN, /* between the looks, through no pointer that we saw */
    WATCH_LOSES_WEIGHTS,  /* the guard has made some of it private */
};

/* All zero is that of a new tensor. */
struct watch {
    uint8_t stage, reads, setbacks;
};

struct watch watch_after(struct watch watch, enum watch_event event);

static inline bool watch_is_on(struct watch watch) {
    return watch.stage >= WATCH_LISTENED;
}

/* Whether trusted readers have used it since it was last touched. */
static inline bool watch_was_read(struct watch watch) {
    return watch.reads || watch.stage >= WATCH_LOOKED;
}

bool watch_wants_look(struct watch watch);

struct looking_work {
    uint64_t launches; /* that were heard, or nodes' pointers of a graph */
    uint64_t digested_bytes;
    double seconds; /* that the digests took */
};

/* What that takes from a server, in nanoseconds. */
uint64_t looking_cost(struct looking_work work);

/* When new tensors may next be listened to, after that work in the period that ends `now`. */
int64_t looking_rests_until(int64_t rested_until, struct looking_work work, int64_t now);
