/* Decides which of the processes that start together on a GPU uploads, while the others wait.
 *
 * The writer of a first load holds a lock for its model, and that of any load one for its first
 * bytes. A third only announces the size of an allocation that is about to get weights, for a
 * process that has no room for another. Nothing but time and memory depends on the outcome: two
 * writers merge their copies when they settle. */
#pragma once

#include "shim/arbiter/ledger.h"

enum {
    WRITER_OF_MODEL,
    WRITER_OF_SIZE,
    WRITER_OF_CONTENT,
    WRITER_LOCKS
};

/* One for each GPU. Thread-safe once `gpu` and `ordinal` are set. */
struct election {
    struct gpu_id gpu;
    int ordinal;
    _Atomic bool gave_up; /* on a writer, which is then not waited for again */
    struct lock writer[WRITER_LOCKS];
    struct lock trial; /* the turn to make copies for a trial */
    struct lock transient;
};

/* How many threads are waiting for a writer or a commit. */
extern _Atomic int election_waiting;

/* At the first large allocation: becomes the writer, or waits for it. Fails only in mode read, when
 * no commit came in time. */
bool election_run(struct election *election, uint64_t first_size, struct failure *failure);

/* Before that allocation: waits while the model has a writer. */
void election_await_writer(struct election *election);

/* Equal allocations of which only one fits are made in turn, or each could get half. */
struct lock election_take_size_turn(const struct election *election, uint64_t size);
void election_end_size_turn(struct lock *turn);
/* Until election_resign(). Fails if another process has announced it. */
bool election_announce_size(struct election *election, uint64_t size);
/* Waits while another process has. Returns whether anybody had announced it. */
bool election_await_size(struct election *election, uint64_t size);

/* Until election_resign(). Fails if another process is loading what begins with those bytes. */
bool election_announce_content(struct election *election, struct digest content);
void election_await_content(struct election *election, struct digest content);

/* Becomes the writer again if nobody else is, for while this process has weights out of the pool.
 */
void election_resume(struct election *election);

void election_resign(struct election *election);

/* Whether any process is the model's writer. */
bool election_has_writer(const struct election *election);

/* Tells the GPU's other processes that this one holds memory that will come back. */
void election_announce_transient(struct election *election);
void election_retract_transient(struct election *election);

/* False while this process has some itself, so that two never wait for each other. */
bool election_neighbour_has_transient(const struct election *election);

/* Takes its locks again if the lock file was replaced, and notes them in the ledger's row. */
void election_describe(struct election *election, struct ledger_gpu *row);

/* A GPU has one trial at a time. Taking the turn fails only if another process has it. */
bool election_take_trial_turn(struct election *election);
void election_end_trial_turn(struct election *election);
bool election_neighbour_has_trial(const struct election *election);

/* Writes the event for a wait that began at `start`. The writer's `pid` may be 0. */
void election_trace_wait(const struct election *election, const char *what, int pid, int64_t start);
