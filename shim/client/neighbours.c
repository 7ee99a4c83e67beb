#include "shim/client/neighbours.h"

#include "shim/arbiter/gpu_id.h"
#include "shim/client/client.h"
#include "shim/client/parties.h"
#include "shim/client/row.h"
#include "shim/client/sibling.h"

#include <stdatomic.h>
#include <unistd.h>

static int next_swapper(struct ledger *ledger, int seat, struct ledger_row *row) {
    while ((seat = ledger_next(ledger, seat, row)) >= 0 &&
           (digest_equal(row->client, client_name()) || !row->notice.standing.swaps))
        seat++;
    return seat;
}

static uint64_t yieldable_of(const struct ledger_row *row, struct gpu_id gpu, bool in_the_end) {
    const struct party party = party_of(row);
    return in_the_end || (party.responds && !party.standing.stuck)
               ? turn_yieldable(&party, party_gpu(gpu))
               : 0;
}

static uint64_t sum_yieldable(struct gpu_id gpu, bool in_the_end) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    uint64_t bytes = 0;
    for (int seat = 0; (seat = next_swapper(&ledger, seat, &row)) >= 0; seat++)
        bytes += yieldable_of(&row, gpu, in_the_end);
    return bytes;
}

uint64_t neighbours_yieldable(struct gpu_id gpu) {
    return sum_yieldable(gpu, false);
}

uint64_t neighbours_yieldable_in_the_end(struct gpu_id gpu) {
    return sum_yieldable(gpu, true);
}

uint64_t neighbours_swappable_bytes(const char *directory, struct digest model, struct gpu_id gpu) {
    LEDGER_SCOPE(ledger, directory);
    struct ledger_row row;
    uint64_t bytes = 0;
    for (int seat = 0; (seat = next_swapper(&ledger, seat, &row)) >= 0; seat++)
        if (!sibling_under_ollama(row.pid))
            bytes += excess(
                yieldable_of(&row, gpu, false),
                digest_equal(row.model, model) ? notice_on(&row.notice, gpu).weight_bytes : 0);
    return bytes;
}

void neighbours_note_held(struct gpu_id gpu, int64_t bytes) {
    if (!settings.swaps)
        return;
    ROW_SCOPE(row);
    struct stake *stake = notice_stake(&row->notice, gpu);
    if (!stake)
        return;
    const uint64_t more = (uint64_t)MAX(bytes, 0), less = (uint64_t)MAX(-bytes, 0);
    stake->weight_bytes = excess(stake->weight_bytes, excess(less, stake->private_bytes));
    stake->private_bytes = excess(stake->private_bytes + more, less);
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

void neighbours_explain_refusal(struct gpu_id gpu, int ordinal) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    for (int seat = 0; (seat = next_swapper(&ledger, seat, &row)) >= 0; seat++) {
        if (row.notice.obstacle[0] && notice_on(&row.notice, gpu).resident_bytes && FIRST_TIME())
            log_warn("GPU %d is full, and process %d cannot be swapped out to host memory: %s",
                     ordinal, row.pid, row.notice.obstacle);
    }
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

bool neighbours_load(struct digest model) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row)
        if (row.load_began && digest_equal(row.model, model) &&
            !digest_equal(row.client, client_name()))
            return true;
    return false;
}

bool neighbours_have_model(struct digest model, struct gpu_id gpu) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row)
        for (uint32_t i = 0; i < row.gpu_count && !digest_equal(row.client, client_name()); i++)
            if (digest_equal(row.model, model) && gpu_id_equal(row.gpus[i].id, gpu))
                return true;
    return false;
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
