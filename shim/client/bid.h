/* A wait for room on the card. It shows in this process's row, so that others queue behind it, and
 * it orders holders to yield when rules/turns.h says so. Nothing here blocks. A process may have
 * several bids, each used by one thread at a time. */
#pragma once

#include "shim/arbiter/ledger.h"

struct wants {
    struct want {
        struct gpu_id gpu;
        int ordinal;
        uint64_t bytes, room;
    } items[LEDGER_GPUS];
    size_t count;
};

/* All zero means none. */
struct bid {
    int64_t since; /* 0 until it shows in the row */
    struct wants shown;
    int64_t possible_at, said_at;

    /* The order that a holder has yet to answer, if it has an id. */
    struct order order;
    int seat;
    uint64_t answer_before;
    bool holder_yields; /* it has stopped its work */

    /* The driver may be late with what came free, which is no reason to ask for more. */
    uint64_t freed_bytes, lacking_bytes;
    int64_t answered_at;

    /* Of the switch: the time in which memory was moving, and not waiting for a turn. */
    int64_t cost, moving_since;
};

/* What bid_press() would find. It changes nothing. */
struct turn bid_preview(const struct bid *bid, const struct wants *wants);

/* Makes it show, even before it wants anything. */
void bid_open(struct bid *bid);

/* One look at the ledger. A bid that has no hope keeps nobody waiting, and is not opened. */
enum turn_step bid_press(struct bid *bid, const struct wants *wants);

/* Whether it has waited for WEIGHTPOOL_TIMEOUT. */
bool bid_is_overdue(const struct bid *bid);

/* How long to pause before the next. */
int64_t bid_pause(const struct bid *bid);

/* With `begins_turn`, the process has the card from now on. */
void bid_end(struct bid *bid, bool begins_turn);

/* The process has yielded, and its next turn comes after those of all that wait now. */
void bid_lose_place(void);

bool bid_any_open(void);
