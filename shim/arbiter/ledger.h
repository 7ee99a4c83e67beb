/* The ledger: a file in shared memory with one seat for each live process. A seat has a row that
 * its owner writes, an order that anybody writes, and a bell. It works without a keeper, and no
 * byte of GPU memory depends on it.
 *
 * A seat counts only while its byte of the lock file is held. Each row has its own version and
 * checksum, so damage and other versions cost single rows. Of two orders at once one is lost, and
 * its writer tries again. The file is read and written, and only the kernel touches the bell, so
 * cutting the file short raises no SIGBUS in a server. */
#pragma once

#include <limits.h>

#include "shim/arbiter/lock.h"
#include "shim/rules/reason.h"
#include "shim/rules/turns.h"

#define LEDGER_VERSION 2
#define LEDGER_ROW_SIZE 8192
#define LEDGER_ROWS 4096
#define LEDGER_GPUS MOST_STAKES

enum process_state {
    PROCESS_STARTING,
    PROCESS_WAITING,
    PROCESS_LOADING,
    PROCESS_READY,
    PROCESS_PRIVATE,
    PROCESS_STANDBY,
    PROCESS_SWAPPED,
    PROCESS_STATE_COUNT
};

extern const char *const process_state_names[PROCESS_STATE_COUNT];

struct ledger_gpu {
    struct gpu_id id;
    int64_t writer_locks[3]; /* the bytes that it holds as this GPU's writer, or 0 */
    uint64_t shared_bytes, private_bytes, deferred_bytes, uploaded_bytes, skipped_bytes;
    uint64_t loaded_bytes, copied_bytes; /* rules/advice.h */
    uint64_t own_bytes;                  /* on the card now, and not in the pool */
    /* By enum reason. They add up to private_bytes, plus large allocations left to the driver. */
    uint64_t unshared[REASON_COUNT];
    uint64_t swapped_bytes; /* the part of all that is swapped out, while the process sleeps */
    uint64_t host_bytes;    /* the part that it runs from host memory */
    /* Shared through a keeper that is gone, and the part of that which it will not move to the
     * host (swap/swap.c). */
    uint64_t orphan_bytes, kept_orphan_bytes;
    uint32_t mappings;
    uint32_t knows_bounds; /* of the tensors in its weights */
};

/* A process's part in rules/turns.h. */
struct notice {
    int64_t written_at;
    struct standing standing;
    uint64_t gpu_count;
    struct gpu_id gpus[LEDGER_GPUS];
    struct stake stakes[LEDGER_GPUS];
    char obstacle[256]; /* why it cannot give up more, or empty */
};

/* Since the process began. */
struct swap_totals {
    uint64_t outs, ins;
    int64_t out_time, in_time; /* in which it moved memory */
    int64_t host_time;         /* in which it ran from host memory */
};

/* Host memory that the library has pinned. The first three have no byte in common. */
struct pinned {
    uint64_t own_bytes;
    uint64_t pooled_bytes; /* that the row's keeper holds too */
    uint64_t orphan_bytes; /* that an earlier keeper held, so that replicas may have the same */
    uint64_t spare_bytes;  /* of them all: copies of what is on a GPU, kept for the next swap */
};

/* To the last order that was carried out. */
struct answer {
    uint64_t order;
    uint64_t failed;
    uint64_t given_bytes, still_used_bytes; /* and how much of that others still map */
};

struct ledger_row {
    /* These three stay where they are in every version. */
    uint64_t checksum; /* of the rest */
    uint32_t version;
    int32_t pid; /* in its own namespace, so for display only */

    struct digest client; /* its name here and at the keeper */
    struct digest model;
    struct digest program, files; /* arbiter/model.h */
    uint64_t keeper;              /* that it was connected to when it counted its memory */
    uint32_t state, gpu_count;
    uint32_t has_tensors, finds_weights;
    uint64_t progress;  /* grows while it loads or settles */
    int64_t load_began; /* the uploads that it is in the middle of, or 0 */
    uint64_t settles, detaches, trials;
    char label[LABEL_CAPACITY];
    char host[HOST_NAME_MAX + 1];
    char release[RELEASE_CAPACITY];
    char command[512];
    char trouble[512]; /* empty if there is none */
    struct ledger_gpu gpus[LEDGER_GPUS];
    struct notice notice;
    struct swap_totals swaps;
    struct pinned pinned;
    struct answer answer;
};

enum order_kind {
    ORDER_COMMIT = 1,
    ORDER_MAKE_ROOM, /* swap out that much, busy or not */
    ORDER_END_TURN,  /* the same, once all ranks of the server have paused */
    ORDER_PAUSE,     /* from such a rank to the others */
    ORDER_MAKE_WAY,  /* swap out if it has been idle for its idle time */
    ORDER_SLEEP,
    ORDER_WAKE,
    ORDER_DROP_SPARES
};

struct order {
    uint64_t checksum;
    uint64_t id; /* random and never 0 */
    uint64_t kind;
    struct gpu_id gpu;    /* zero for all */
    uint64_t bytes;       /* of room */
    struct digest client; /* so that the seat's next owner does not carry it out */
    int64_t expires_at;
};

/* A neighbour waits in a call of its program until it is answered. */
static inline bool order_asks_for_room(const struct order *order) {
    return order->kind >= ORDER_MAKE_ROOM && order->kind <= ORDER_PAUSE;
}

/* -- A process's own seat -- */

/* All zero means none. */
struct ledger_seat {
    struct lock lock;
    int index;
    uint64_t checksum; /* of what it wrote last */
};

enum ledger_outcome {
    LEDGER_WRITTEN,
    LEDGER_REPAIRED,
    LEDGER_FAILED
};

/* Takes a seat, giving up any that it had in a lock file that is gone. */
bool ledger_claim(struct ledger_seat *seat, const struct directory *directory,
                  struct failure *failure);
/* Sets the row's version and checksum, and writes it unless the file holds it already. */
enum ledger_outcome ledger_write(struct ledger_seat *seat, const struct directory *directory,
                                 struct ledger_row *row, struct failure *failure);

/* -- Everybody's -- */

struct ledger {
    int lock_file, file;
    /* The live seats that ledger_next() has passed over, and how many of them are of another
     * version. */
    size_t unreadable, of_other_version;
};

/* Declares one, which is empty if there is no such pool. */
#define LEDGER_SCOPE(name, path) SCOPED(ledger_close) struct ledger name = ledger_open(path)
struct ledger ledger_open(const char *path);
void ledger_close(const struct ledger *ledger);

/* Whether the seat has a live owner and a valid row: its counts are in range, its strings end. */
bool ledger_read(struct ledger *ledger, int seat, struct ledger_row *row);
/* Reads a row again, and returns whether its process lives. One that is damaged is left as it was,
 * since its owner will write it anew. */
bool ledger_follow(struct ledger *ledger, int seat, struct ledger_row *row);
/* The first such seat from this one on, or -1. */
int ledger_next(struct ledger *ledger, int seat, struct ledger_row *row);
#define EACH_ROW(seat, ledger, row)                                                                \
    for (int(seat) = 0; ((seat) = ledger_next(ledger, seat, row)) >= 0; (seat)++)

/* Writes it unless another is waiting, and rings the bell. `row` is the seat's. */
void ledger_post(const struct ledger *ledger, int seat, const struct ledger_row *row,
                 struct order order);
void ledger_ring(const struct ledger *ledger, int seat);
/* Returns whether it rang within that time. A ring that nobody waits for is lost. */
bool ledger_await_bell(const char *path, int seat, int64_t patience);
/* Whether the seat has an order for that client that is still good. It may have been answered. */
bool ledger_read_order(const struct ledger *ledger, int seat, struct digest client,
                       struct order *order);

/* A process that is stopped has a notice that is not. */
bool notice_is_fresh(const struct notice *notice);
/* Zeros if it does not use that GPU. For a zero `gpu`, the sums over all. */
struct stake notice_on(const struct notice *notice, struct gpu_id gpu);
/* Adds one if there is none. NULL if the notice is full. */
struct stake *notice_stake(struct notice *notice, struct gpu_id gpu);

static inline bool ledger_is_writer(const struct ledger_gpu *gpu) {
    return gpu->writer_locks[0] || gpu->writer_locks[1] || gpu->writer_locks[2];
}

/* Returns true, and leaves `failure` alone, if no seat was passed over. */
bool ledger_explain_unreadable(const struct ledger *ledger, struct failure *failure);
