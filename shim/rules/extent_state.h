/* The life of an extent.
 *
 *               attach, and back by loan
 *   HELD <----------------------------> SHARED
 *     |                                  ^  |
 *     | take                      commit |  | withdraw
 *     v         seal                     |  |
 *   PRIVATE ------------> SEALED --------'  |
 *           <------------    ^--------------'
 *              unseal
 *
 * Any other change replaces the extent by a copy. */
#pragma once

enum extent_state {
    EXTENT_HELD,    /* the pool's, and not mapped */
    EXTENT_PRIVATE, /* writable */
    EXTENT_SEALED,  /* read-only, and nobody else has it */
    EXTENT_SHARED,  /* read-only, and others may map it */
    EXTENT_STATE_COUNT
};

enum extent_event {
    EXTENT_GETS_ATTACH, /* mapped read-only, after all its pages have matched */
    EXTENT_GETS_TAKE,   /* mapped writable: it is new, withdrawn, or opened through IPC */
    EXTENT_GETS_SEAL,
    EXTENT_GETS_UNSEAL,
    EXTENT_GETS_COMMIT,   /* the keeper has it, or may have */
    EXTENT_GETS_WITHDRAW, /* the keeper has confirmed that nobody else has it */
    EXTENT_GETS_LOAN,     /* unmapped but kept, while a trial's copy stands in for it */
    EXTENT_EVENT_COUNT
};

#define EXTENT_FORBIDDEN EXTENT_STATE_COUNT

/* EXTENT_FORBIDDEN if that event cannot happen in that state. */
enum extent_state extent_after(enum extent_state state, enum extent_event event);
