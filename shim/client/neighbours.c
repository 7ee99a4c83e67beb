#include "shim/client/neighbours.h"

#include <stdatomic.h>
#include <unistd.h>

struct digest neighbours_own_name(void) {
    static _Atomic uint64_t random;
    if (!random)
        atomic_compare_exchange_strong(&random, &(uint64_t){0}, digest_unique_id());
    /* Children that were forked before CUDA was used have the same number. */
    return (struct digest){random, (uint64_t)getpid()};
}

static int next_neighbour(const struct notice_board *board, int seat, struct notice *notice) {
    while ((seat = notice_next(board, seat, notice)) >= 0 &&
           (digest_equal(notice->owner, neighbours_own_name()) || !notice_is_fresh(notice)))
        seat++;
    return seat;
}

static uint64_t offer_of(const struct notice *notice, struct gpu_id gpu, int64_t by) {
    const struct notice_gpu on = notice_on(notice, gpu);
    return notice->ready_at <= by ? on.private_bytes + on.weight_bytes : 0;
}

uint64_t neighbours_offer(struct gpu_id gpu, int64_t by) {
    NOTICE_BOARD_SCOPE(board, settings.directory);
    struct notice notice;
    uint64_t bytes = 0;
    for (int seat = 0; (seat = next_neighbour(&board, seat, &notice)) >= 0; seat++) {
        bytes += offer_of(&notice, gpu, by);
    }
    return bytes;
}

uint64_t neighbours_swappable_bytes(const char *directory, struct digest model, struct gpu_id gpu) {
    NOTICE_BOARD_SCOPE(board, directory);
    struct notice notice;
    uint64_t bytes = 0;
    for (int seat = 0; (seat = next_neighbour(&board, seat, &notice)) >= 0; seat++) {
        const bool same_model = digest_equal(notice.model, model);
        if (!notice.working)
            bytes += excess(offer_of(&notice, gpu, clock_now() + SWAPPABLE_SOON),
                            same_model ? notice_on(&notice, gpu).weight_bytes : 0);
    }
    return bytes;
}

bool neighbours_order(const struct notice_board *board, int seat, struct notice *notice,
                      struct order order, int64_t deadline) {
    const struct digest owner = notice->owner;
    /* An order that a stopped process finds late must not be carried out. */
    order.expires_at = clock_now() + NOTICE_LIFE;
    for (const uint64_t before = notice->order_done; clock_now() < deadline;) {
        notice_post_order(board, seat, notice, &order);
        clock_sleep(ORDER_POLL_INTERVAL);
        if (notice_next(board, seat, notice) != seat || !digest_equal(notice->owner, owner))
            return false;
        if (notice->order_done == order.id)
            return true;
        /* Another's order came first, and what this one is for may have changed. */
        if (notice->order_done != before || !notice_is_fresh(notice))
            return false;
        order.expires_at = clock_now() + NOTICE_LIFE;
    }
    return false;
}

/* Weights come free only when all their users have let go, so those are asked in a row. */
static int rank_of(const struct asking *asking, const struct notice *notice) {
    return digest_equal(notice->owner, asking->last)                                  ? 2
           : digest_known(asking->last) && digest_equal(notice->model, asking->model) ? 0
                                                                                      : 1;
}

static int choose(const struct notice_board *board, const struct asking *asking, struct gpu_id gpu,
                  struct notice *best) {
    int best_seat = -1;
    struct notice notice;
    for (int seat = 0; (seat = next_neighbour(board, seat, &notice)) >= 0; seat++) {
        if (!offer_of(&notice, gpu, clock_now()))
            continue;
        const int rank = rank_of(asking, &notice);
        if (best_seat < 0 || rank < rank_of(asking, best) ||
            (rank == rank_of(asking, best) && notice.used_at < best->used_at)) {
            *best = notice;
            best_seat = seat;
        }
    }
    return best_seat;
}

enum answer neighbours_ask(struct asking *asking, struct gpu_id gpu, uint64_t bytes,
                           int64_t deadline) {
    /* Nobody is swapped for a request that would fail all the same. */
    if (asking->turns >= MOST_SWAP_ORDERS ||
        neighbours_offer(gpu, MAX(deadline, clock_now())) < bytes)
        return ANSWER_NO;
    NOTICE_BOARD_SCOPE(board, settings.directory);
    struct notice notice;
    const int seat =
        neighbours_offer(gpu, clock_now()) < bytes ? -1 : choose(&board, asking, gpu, &notice);
    if (seat < 0)
        return clock_now() < deadline ? ANSWER_LATER : ANSWER_NO;
    asking->turns++;
    const struct order order = {
        .id = digest_unique_id(), .kind = ORDER_MAKE_ROOM, .gpu = gpu, .bytes = bytes};
    if (!neighbours_order(&board, seat, &notice, order, clock_now() + LONGEST_SWAP) ||
        !notice.given_bytes)
        return ANSWER_LATER;
    asking->last = notice.still_used_bytes ? notice.owner : (struct digest){0};
    asking->model = notice.model;
    return ANSWER_GIVEN;
}

void neighbours_explain_refusal(struct gpu_id gpu, int ordinal) {
    static _Atomic bool explained;
    NOTICE_BOARD_SCOPE(board, settings.directory);
    struct notice notice;
    for (int seat = 0; (seat = next_neighbour(&board, seat, &notice)) >= 0; seat++) {
        if (notice.obstacle[0] && notice_on(&notice, gpu).resident_bytes &&
            !atomic_exchange(&explained, true))
            log_warn("GPU %d is full, and process %d cannot be swapped out to host memory: %s",
                     ordinal, notice.pid, notice.obstacle);
    }
}
