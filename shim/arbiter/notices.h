/* The file through which processes that allow swapping say what they could give up, and are asked
 * to. It works without a keeper, and for a process that has not joined the pool yet.
 *
 * Each such process has a seat, which counts while its byte of the lock file is held. The seat has
 * a notice that its owner writes, and an order that anybody writes. Of two orders at once one is
 * lost, and its writer tries again. No byte of GPU memory depends on any of it. */
#ifndef WEIGHTPOOL_ARBITER_NOTICES_H
#define WEIGHTPOOL_ARBITER_NOTICES_H

#include "shim/arbiter/ledger.h"

#define NOTICES_NAME "swap"
#define NOTICE_SEATS 1024

enum order_kind {
    ORDER_MAKE_ROOM = 1,
    ORDER_SLEEP,
    ORDER_WAKE
};

struct order {
    uint64_t checksum;
    uint64_t id; /* random and never 0 */
    uint64_t kind;
    struct gpu_id gpu; /* zero for all */
    uint64_t bytes;    /* of room */
    int64_t expires_at;
};

struct notice_gpu {
    struct gpu_id id;
    /* What it could give up. Weights are divided among their users, so notices add up. */
    uint64_t private_bytes, weight_bytes;
    uint64_t resident_bytes; /* all that is neither pinned nor swapped */
    uint64_t swapped_bytes;
};

struct notice {
    uint64_t checksum;
    struct digest owner; /* differs from process to process */
    int32_t pid;         /* for display only */
    uint32_t gpu_count;
    int64_t written_at;
    int64_t used_at;  /* when it last had work for the GPU */
    int64_t ready_at; /* from when it may be swapped, if no more comes; 0 after ORDER_SLEEP */
    uint64_t working;
    /* The last order that it carried out: what it gave, and how much of that others still map. */
    uint64_t order_done, given_bytes, still_used_bytes;
    struct digest model;
    char label[LABEL_CAPACITY];
    char obstacle[256]; /* why it cannot give up more, or empty */
    struct notice_gpu gpus[LEDGER_GPUS];
};

WIRE_SIZE(order, 56);
WIRE_SIZE(notice, 1384);

/* All zero means none. */
struct notice_seat {
    struct lock lock;
    int index;
    uint32_t *bell;
};

/* Takes a seat if need be, also after the directory was replaced, and writes the notice. */
bool notice_publish(struct notice_seat *seat, struct notice *notice, struct failure *failure);

/* Waits until the seat's bell rings, or for that long. Returns whether it has an order that is
 * still good, which may be one that it has carried out. */
bool notice_await_order(const struct notice_seat *seat, int64_t patience, struct order *order);

/* The other side. */
struct notice_board {
    int lock_file, file;
};

/* Declares one, which is empty if no process has ever allowed swapping. */
#define NOTICE_BOARD_SCOPE(name, directory)                                                        \
    SCOPED(notice_board_close) const struct notice_board name = notice_board_open(directory)

struct notice_board notice_board_open(const char *directory);
void notice_board_close(const struct notice_board *board);

/* The first seat from this one on that has a live owner and a valid notice, or -1. */
int notice_next(const struct notice_board *board, int seat, struct notice *notice);

/* Writes it unless another is waiting, and rings the bell. `notice` is the seat's. */
void notice_post_order(const struct notice_board *board, int seat, const struct notice *notice,
                       struct order *order);

/* A stopped process has a notice that is not. */
bool notice_is_fresh(const struct notice *notice);

/* Zeros if it does not use that GPU. For a zero `gpu`, the sums over all. */
struct notice_gpu notice_on(const struct notice *notice, struct gpu_id gpu);

bool gpu_id_selects(struct gpu_id selection, struct gpu_id gpu);

#endif
