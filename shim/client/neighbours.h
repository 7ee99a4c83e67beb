/* What this process learns of the others, and tells them, through the ledger. Thread-safe. */
#pragma once

#include "shim/arbiter/ledger.h"

/* -- Its own row -- */

/* Takes a seat. The row is written from then on. */
bool row_join(const struct directory *directory, struct failure *failure);
void row_leave(void);
/* Its index, which changes if the directory is replaced. */
int row_seat(void);
/* Whether the directory was found deleted or replaced a moment ago, which has had its line. */
bool row_was_just_reseated(void);

void row_copy(struct ledger_row *copy);

/* Declares a pointer to the row, which is written to the ledger at the end of the block. */
#define ROW_SCOPE(name) SCOPED(row_scope_end) struct ledger_row *const name = row_scope_begin()
struct ledger_row *row_scope_begin(void);
void row_scope_end(struct ledger_row *const *scope);

/* -- Everybody's -- */

/* The ledger's rows, as rules/turns.h takes them: this process, and then those that swap or wait.
 * It is empty if memory runs out. */
struct roster {
    struct parties parties;
    int *seats;
    struct ledger ledger;
};

/* `own` stands in for this process's notice unless it is NULL. */
#define ROSTER_SCOPE(name, own) SCOPED(roster_close) struct roster name = roster_open(own)
struct roster roster_open(const struct notice *own);
void roster_close(const struct roster *roster);

/* Its newest row. Fails if it has gone. */
bool roster_read(struct roster *roster, size_t index, struct ledger_row *row);

uint64_t party_gpu(struct gpu_id gpu);

/* What they would give up when their turns are over. */
uint64_t neighbours_yieldable(struct gpu_id gpu);
/* The same, with those that cannot do so now: they are stopped, or their work does not pause. */
uint64_t neighbours_yieldable_in_the_end(struct gpu_id gpu);

/* What a starting process may count as free. That leaves out the weights of its own model, which it
 * counts already. It also leaves out an Ollama daemon's other runners: the daemon unloads those
 * itself, and then waits for the figure to rise. */
uint64_t neighbours_swappable_bytes(const char *directory, struct digest model, struct gpu_id gpu);

/* This process is about to take memory that it could give up, or with a negative number has let go
 * of some. A neighbour that finds the card full must not miss it until it is counted again. */
void neighbours_note_held(struct gpu_id gpu, int64_t bytes);

/* Has the owner of that row carry out the order, and leaves its newest row there. Fails if it
 * dies, stops, answers another order first, or is not done by the deadline. It may still carry the
 * order out then, so whoever goes on waiting for that answer asks again with the same id. */
bool neighbours_order(struct ledger *ledger, int seat, struct ledger_row *row, struct order order,
                      int64_t deadline);

/* Says once why a neighbour that allows swapping has not made room, if there is such a one. */
void neighbours_explain_refusal(struct gpu_id gpu, int ordinal);

/* Has all look for offers that are wanted, and count again what they could give up. */
void neighbours_ring_all(void);

/* The course of the waits for owners of offers. It starts as all zero. */
struct following {
    int64_t since; /* of the present wait; the caller clears it when that has ended */
    int64_t moved_at, said_at, asked_at;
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

struct company {
    bool exists; /* another process has a row */
    bool loads;  /* one of that model is in the middle of a load */
    bool serves; /* one of that model runs, and neither loads nor waits for room */
};

/* Those on that GPU, or with NULL on any. */
struct company neighbours_on(const struct gpu_id *gpu, struct digest model);
