/* Asks the GPU's other processes for room, through the ledger. Thread-safe. */
#ifndef WEIGHTPOOL_CLIENT_NEIGHBOURS_H
#define WEIGHTPOOL_CLIENT_NEIGHBOURS_H
#include "shim/arbiter/ledger.h"

/* What they could give up by that time, if they get no work until then. */
uint64_t neighbours_offer(struct gpu_id gpu, int64_t by);

/* What a starting process may count as free. That leaves out processes that are working, and the
 * weights of its own model, which it counts already. */
uint64_t neighbours_swappable_bytes(const char *directory, struct digest model, struct gpu_id gpu);

/* The course of one search for room. It starts as all zero. */
struct asking {
    struct digest last,
        model; /* of the one that was asked last, if others still map what it gave */
    int turns;
};

enum help {
    HELP_NO,    /* they cannot make that much room by the deadline */
    HELP_LATER, /* they may, once they have been idle for long enough */
    HELP_GIVEN, /* one has given some or all of it */
};

/* Asks the one that has been idle longest, and waits for as long as it is swapping. */
enum help neighbours_ask(struct asking *asking, struct gpu_id gpu, uint64_t bytes,
                         int64_t deadline);

/* Has the owner of that row carry out the order, and leaves its newest row there. Fails if it
 * dies, stops, answers another order first, or is not done by the deadline. It may still carry the
 * order out then, so whoever goes on waiting for that answer asks again with the same id. */
bool neighbours_order(struct ledger *ledger, int seat, struct ledger_row *row, struct order order,
                      int64_t deadline);

/* Says once why a neighbour that allows swapping has not made room, if there is such a one. */
void neighbours_explain_refusal(struct gpu_id gpu, int ordinal);

/* Has those that allow swapping count again what they could give up. */
void neighbours_ring(void);

/* Has all look for offers that are wanted. */
void neighbours_ring_all(void);

/* The course of the waits for owners of offers. It starts as all zero. */
struct following {
    int64_t since; /* of the present wait; the caller clears it when that has ended */
    int64_t moved_at, said_at;
    uint64_t progress;
};

/* Tells the owner that its offer is wanted, and returns whether to go on waiting for it. An owner
 * whose load began before ours has time for as long as that makes progress. */
bool neighbours_await_seal(struct following *following, struct digest owner, int64_t load_began,
                           bool copy_fits);

/* The most private memory that a process of this model has on that GPU. */
uint64_t neighbours_private_bytes(struct digest model, struct gpu_id gpu);

/* That process has not moved in time, so it is waited for again only where a copy does not fit. */
void neighbours_note_silent(struct digest client);

#endif
