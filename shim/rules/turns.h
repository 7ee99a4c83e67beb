/* Who holds a full card. In order of right:
 *
 *   1. Processes that do not allow swapping. They get what they ask for, even from a busy one.
 *   2. Those that do, in the order in which they began to wait. Each keeps the card for a turn.
 *   3. Idle weights, which count as room here.
 *
 * Every process decides for itself, from the same rows of the ledger. The order is total, and
 * whoever waits gives way to all that are ahead of it, so waits never form a circle. */
#pragma once

#include "shim/base/clock.h"
#include "shim/base/common.h"

#define MOST_STAKES 16

/* Of a process. All zero in one that does not allow swapping, and waits for nothing. */
struct standing {
    uint64_t server; /* the same in ranks of one server, and maybe in other siblings */
    uint32_t swaps, working;
    uint32_t asleep; /* its next submission waits for a turn */
    uint32_t stuck;  /* its work for the GPU does not pause */
    int64_t used_at; /* when it last had work */
    /* When it will have been idle for its idle time: 0 after `weightpool sleep`, and FOREVER or
     * later if only that may swap it. */
    int64_t ready_at;
    int64_t waiting_since; /* or 0 */
    int64_t queued_at;     /* for its present or its next turn, or 0 */
    int64_t turn_began, turn_length;
};

/* Its bytes on one GPU. */
struct stake {
    /* What it can give up. Weights are divided among their users, so that stakes add up. */
    uint64_t private_bytes, weight_bytes;
    uint64_t common_bytes;   /* the part of those weights that has other users */
    uint64_t resident_bytes; /* all that is neither pinned nor swapped */
    uint64_t swapped_bytes;
    uint64_t wanted_bytes; /* the room that it waits for */
};

/* A row of the ledger. Names, models and GPUs are only compared. */
struct party {
    uint64_t name, model;
    bool responds; /* it is not stopped */
    struct standing standing;
    size_t gpu_count;
    uint64_t gpus[MOST_STAKES];
    struct stake stakes[MOST_STAKES];
};

/* The first is the process that asks. */
struct parties {
    struct party *items;
    size_t count;
};

/* Comes before the rest. Siblings that use the same GPU are not ranks of one server. */
void turns_find_servers(struct parties parties);

/* Free, or idle in the pool. */
struct room {
    uint64_t gpu, bytes;
};

enum turn_step {
    TURN_GO,    /* all that it wants is there, and is nobody else's */
    TURN_ASK,   /* holders whose time is up have the rest */
    TURN_WAIT,  /* for a holder's turn to end, or for those ahead */
    TURN_NEVER, /* no turn can come by the deadline */
};

struct turn {
    enum turn_step step;
    bool is_behind; /* another waits for one of these GPUs, and comes first */
    /* Whom to ask next, on which of the GPUs, and for how much. */
    size_t holder, room;
    uint64_t bytes;
};

/* For what the asker wants on these GPUs, as a whole. */
struct turn turn_decide(struct parties parties, const struct room *rooms, size_t room_count,
                        int64_t now, int64_t deadline);

/* How long a process keeps the card after a switch that took `cost`. */
int64_t turn_length(int64_t idle_time, int64_t cost);

/* What that one would give up on the GPU when its time is up. */
uint64_t turn_yieldable(const struct party *party, uint64_t gpu);

/* Whether it is another rank of the asker's server, and not stopped. */
bool turn_is_rank(struct parties parties, size_t index);
/* A rank that went on alone would spin in a collective, where it can give nothing up. So each waits
 * until the others are back or have gone on, and one that sleeps wakes when another waits. */
bool turn_ranks_are_back(struct parties parties);
bool turn_rank_waits(struct parties parties);

#define MOST_NUMBERS 1024

struct numbers {
    uint32_t items[MOST_NUMBERS];
    size_t count;
};

struct gpu_look {
    int64_t time;
    struct numbers processes, members;
    /* These count only if no process is listed. */
    uint64_t free_bytes, pool_bytes;
    bool members_rest; /* each is known to have no work */
};

/* All zero before the first look, which finds no arrival. */
struct arrivals {
    struct gpu_look last;
    size_t awaited; /* members whose contexts are not listed yet */
    int64_t awaited_until;
    uint64_t fell_from; /* the free bytes before a fall that the last look saw, or 0 */
};

/* Whether a program without the preload has come to a GPU, from one look at it to the next.
 *
 * The driver lists the GPU's processes, by numbers that may be of another pid namespace. So they
 * are only counted: each member that has announced itself explains one new process. In a container
 * the list may be empty. Then a fall of free memory tells, as long as no member can have caused it.
 */
bool arrivals_note(struct arrivals *arrivals, const struct gpu_look *look);
