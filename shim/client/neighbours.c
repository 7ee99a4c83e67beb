#include "shim/client/neighbours.h"

#include "shim/arbiter/gpu_id.h"
#include "shim/client/client.h"

#include <stdatomic.h>
#include <unistd.h>

static int next_neighbour(struct ledger *ledger, int seat, struct ledger_row *row) {
    while ((seat = ledger_next(ledger, seat, row)) >= 0 &&
           (digest_equal(row->client, client_name()) || !notice_is_fresh(&row->notice)))
        seat++;
    return seat;
}

static uint64_t offer_of(const struct ledger_row *row, struct gpu_id gpu, int64_t by) {
    const struct notice_gpu on = notice_on(&row->notice, gpu);
    return row->notice.ready_at <= by ? on.private_bytes + on.weight_bytes : 0;
}

uint64_t neighbours_offer(struct gpu_id gpu, int64_t by) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    uint64_t bytes = 0;
    for (int seat = 0; (seat = next_neighbour(&ledger, seat, &row)) >= 0; seat++) {
        bytes += offer_of(&row, gpu, by);
    }
    return bytes;
}

uint64_t neighbours_swappable_bytes(const char *directory, struct digest model, struct gpu_id gpu) {
    LEDGER_SCOPE(ledger, directory);
    struct ledger_row row;
    uint64_t bytes = 0;
    for (int seat = 0; (seat = next_neighbour(&ledger, seat, &row)) >= 0; seat++) {
        const bool same_model = digest_equal(row.model, model);
        if (!row.notice.working)
            bytes += excess(offer_of(&row, gpu, clock_now() + SWAPPABLE_SOON),
                            same_model ? notice_on(&row.notice, gpu).weight_bytes : 0);
    }
    return bytes;
}

bool neighbours_order(struct ledger *ledger, int seat, struct ledger_row *row, struct order order,
                      int64_t deadline) {
    const struct digest client = row->client;
    for (const uint64_t before = row->answer.order; clock_now() < deadline;) {
        ledger_post(ledger, seat, row, order);
        clock_sleep(CALL_RETRY_INTERVAL);
        if (!ledger_read(ledger, seat, row) || !digest_equal(row->client, client))
            return false;
        if (row->answer.order == order.id)
            return true;
        /* Another's order came first, and what this one is for may have changed. */
        if (row->answer.order != before || !notice_is_fresh(&row->notice))
            return false;
    }
    return false;
}

/* Weights come free only when all their users have let go, so those are asked in a row. */
static int rank_of(const struct asking *asking, const struct ledger_row *row) {
    return digest_equal(row->client, asking->last)                                 ? 2
           : digest_known(asking->last) && digest_equal(row->model, asking->model) ? 0
                                                                                   : 1;
}

static int choose(struct ledger *ledger, const struct asking *asking, struct gpu_id gpu,
                  struct ledger_row *best) {
    int best_seat = -1;
    struct ledger_row row;
    for (int seat = 0; (seat = next_neighbour(ledger, seat, &row)) >= 0; seat++) {
        if (!offer_of(&row, gpu, clock_now()))
            continue;
        const int rank = rank_of(asking, &row);
        if (best_seat < 0 || rank < rank_of(asking, best) ||
            (rank == rank_of(asking, best) && row.notice.used_at < best->notice.used_at)) {
            *best = row;
            best_seat = seat;
        }
    }
    return best_seat;
}

enum help neighbours_ask(struct asking *asking, struct gpu_id gpu, uint64_t bytes,
                         int64_t deadline) {
    /* Nobody is swapped for a request that would fail all the same. */
    if (asking->turns >= MOST_SWAP_ORDERS ||
        neighbours_offer(gpu, MAX(deadline, clock_now())) < bytes)
        return HELP_NO;
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    const int seat =
        neighbours_offer(gpu, clock_now()) < bytes ? -1 : choose(&ledger, asking, gpu, &row);
    if (seat < 0)
        return clock_now() < deadline ? HELP_LATER : HELP_NO;
    asking->turns++;
    const struct order order = {
        .id = digest_unique_id(), .kind = ORDER_MAKE_ROOM, .gpu = gpu, .bytes = bytes};
    if (!neighbours_order(&ledger, seat, &row, order, clock_now() + LONGEST_SWAP) ||
        !row.answer.given_bytes)
        return HELP_LATER;
    asking->last = row.answer.still_used_bytes ? row.client : (struct digest){0};
    asking->model = row.model;
    return HELP_GIVEN;
}

void neighbours_explain_refusal(struct gpu_id gpu, int ordinal) {

    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    for (int seat = 0; (seat = next_neighbour(&ledger, seat, &row)) >= 0; seat++) {
        if (row.notice.obstacle[0] && notice_on(&row.notice, gpu).resident_bytes && FIRST_TIME())
            log_warn("GPU %d is full, and process %d cannot be swapped out to host memory: %s",
                     ordinal, row.pid, row.notice.obstacle);
    }
}

void neighbours_ring(void) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    for (int seat = 0; (seat = next_neighbour(&ledger, seat, &row)) >= 0; seat++)
        ledger_ring(&ledger, seat);
}

void neighbours_ring_all(void) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row)
        ledger_ring(&ledger, seat);
}

static _Atomic uint64_t silent;

void neighbours_note_silent(struct digest client) {
    silent = client.low;
}

static bool loads_ahead(const struct ledger_row *row, int64_t load_began) {
    if (!row->load_began || !load_began)
        return row->load_began;
    return row->load_began != load_began ? row->load_began < load_began
                                         : row->client.low < client_name().low;
}

bool neighbours_await_seal(struct following *following, struct digest owner, int64_t load_began,
                           bool copy_fits) {
    const int64_t now = clock_now();
    if (!following->since)
        following->since = following->moved_at = following->said_at = now;
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    int seat = 0;
    while ((seat = ledger_next(&ledger, seat, &row)) >= 0 && !digest_equal(row.client, owner))
        seat++;
    /* The keeper has yet to notice its death. */
    if (seat < 0)
        return now - following->since < DEATH_LAG;
    const bool loads = loads_ahead(&row, load_began);
    if (loads && row.progress != following->progress)
        following->moved_at = now;
    following->progress = row.progress;
    ledger_ring(&ledger, seat);
    const bool is_silent = silent == owner.low;
    if (now - following->since >= settings.timeout ||
        (copy_fits && (is_silent || now - following->moved_at >= WRITER_STALL_LIMIT))) {
        if (!is_silent && settings.timeout)
            log_warn("process %d has not made its weights read-only in time; going on without it",
                     row.pid);
        neighbours_note_silent(owner);
        return false;
    }
    if (now - following->said_at >= WAIT_REPORT_INTERVAL) {
        log_info("waiting for process %d to %s the same weights", row.pid,
                 loads ? "load" : "share");
        following->said_at = now;
    }
    return true;
}

uint64_t neighbours_private_bytes(struct digest model, struct gpu_id gpu) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    uint64_t most = 0;
    EACH_ROW (seat, &ledger, &row)
        for (uint32_t i = 0; i < row.gpu_count; i++)
            if (digest_equal(row.model, model) && gpu_id_equal(row.gpus[i].id, gpu))
                most = MAX(most, row.gpus[i].private_bytes);
    return most;
}
