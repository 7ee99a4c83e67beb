#include "shim/client/neighbours.h"

#include <stdio.h>
#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/client/client.h"
#include "shim/client/server.h"

static pthread_mutex_t row_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ledger_seat own_seat;
static struct ledger_row own_row;
static _Atomic int64_t reseated_at;

bool row_join(const struct directory *directory, struct failure *failure) {
    MUTEX_SCOPE(&row_mutex);
    own_row.pid = getpid();
    own_row.client = client_name();
    own_row.model = model_own()->key;
    own_row.program = model_own()->program;
    own_row.files = model_own()->files;
    (void)gethostname(own_row.host, sizeof own_row.host - 1); /* it stays empty */
    snprintf(own_row.release, sizeof own_row.release, "%s", WEIGHTPOOL_VERSION);
    memcpy(own_row.label, model_own()->label, sizeof own_row.label);
    snprintf(own_row.command, sizeof own_row.command, "%s", model_own_command());
    return ledger_claim(&own_seat, directory, failure);
}

void row_leave(void) {
    MUTEX_SCOPE(&row_mutex);
    lock_release(&own_seat.lock);
}

int row_seat(void) {
    MUTEX_SCOPE(&row_mutex);
    return own_seat.index;
}

void row_copy(struct ledger_row *copy) {
    MUTEX_SCOPE(&row_mutex);
    *copy = own_row;
}

bool row_was_just_reseated(void) {
    return reseated_at && clock_now() - reseated_at < SAME_ACCIDENT_WINDOW;
}

static void report_accident(const char *what) {
    static int64_t last;
    /* A shortage of descriptors ends by itself. trouble_report() names it if it costs sharing. */
    if (descriptors_are_scarce())
        return;
    if (!last || clock_now() - last > SAME_ACCIDENT_WINDOW)
        log_warn("%s; no weights depend on it", what);
    last = clock_now();
}

static void write_row(void) {
    struct failure refusal, failure;
    DIRECTORY_SCOPE(directory, settings.directory, true, &refusal);
    enum ledger_outcome outcome = LEDGER_FAILED;
    if (directory.descriptor < 0) {
        fail(&failure, "cannot write the ledger: %.400s", refusal.text);
    } else if (lock_is_current(&own_seat.lock, &directory)) {
        outcome = ledger_write(&own_seat, &directory, &own_row, &failure);
    } else if (ledger_claim(&own_seat, &directory, &failure) &&
               ledger_write(&own_seat, &directory, &own_row, &failure) != LEDGER_FAILED) {
        outcome = LEDGER_REPAIRED;
        reseated_at = clock_now();
    }
    if (outcome == LEDGER_REPAIRED)
        fail(&failure, "the ledger in %s was deleted or damaged, and is written anew",
             directory.path);
    if (outcome != LEDGER_WRITTEN)
        report_accident(failure.text);
}

struct ledger_row *row_scope_begin(void) {
    pthread_mutex_lock(&row_mutex);
    return &own_row;
}

void row_scope_end(struct ledger_row *const *scope) {
    (void)scope;
    if (own_seat.lock.mapping)
        write_row();
    pthread_mutex_unlock(&row_mutex);
}

uint64_t party_gpu(struct gpu_id gpu) {
    return digest_bytes(&gpu, sizeof gpu, 0).low;
}

static struct party party_of(const struct ledger_row *row) {
    const struct notice *notice = &row->notice;
    struct party party = {digest_fold(row->client), row->model.low, notice_is_fresh(notice),
                          notice->standing, .gpu_count = notice->gpu_count};
    for (size_t i = 0; i < party.gpu_count; i++) {
        party.gpus[i] = party_gpu(notice->gpus[i]);
        party.stakes[i] = notice->stakes[i];
    }
    return party;
}

struct roster roster_open(const struct notice *own) {
    struct roster roster = {.ledger = ledger_open(settings.directory)};
    struct parties *parties = &roster.parties;
    size_t party_capacity = 0, seat_capacity = 0;
    struct ledger_row row;
    row_copy(&row);
    row.notice = own ? *own : row.notice;
    row.notice.written_at = clock_now();
    const struct digest self = row.client;
    for (int seat = -1; seat >= 0 || !parties->count;
         seat = ledger_next(&roster.ledger, seat + 1, &row)) {
        const struct standing *standing = &row.notice.standing;
        if (seat >= 0 &&
            (digest_equal(row.client, self) || (!standing->swaps && !standing->waiting_since)))
            continue;
        if (!array_make_room(&parties->items, parties->count, &party_capacity,
                             sizeof *parties->items) ||
            !array_make_room(&roster.seats, parties->count, &seat_capacity, sizeof seat))
            break;
        roster.seats[parties->count] = seat;
        parties->items[parties->count++] = party_of(&row);
    }
    turns_find_servers(*parties);
    return roster;
}

void roster_close(const struct roster *roster) {
    free(roster->parties.items);
    free(roster->seats);
    ledger_close(&roster->ledger);
}

bool roster_read(struct roster *roster, size_t index, struct ledger_row *row) {
    return ledger_read(&roster->ledger, roster->seats[index], row) &&
           digest_fold(row->client) == roster->parties.items[index].name;
}

static int next_other(struct ledger *ledger, int seat, struct ledger_row *row) {
    while ((seat = ledger_next(ledger, seat, row)) >= 0 && digest_equal(row->client, client_name()))
        seat++;
    return seat;
}

static int next_swapper(struct ledger *ledger, int seat, struct ledger_row *row) {
    while ((seat = next_other(ledger, seat, row)) >= 0 && !row->notice.standing.swaps)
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
    for (const uint64_t before = row->answer.order; clock_now() < deadline;) {
        ledger_post(ledger, seat, row, order);
        clock_sleep(CALL_RETRY_INTERVAL);
        if (!ledger_follow(ledger, seat, row))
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
    /* A wait also ends unannounced, when its page is freed or is backed for another reason. */
    if (!following->since || now - following->asked_at > WRITER_STALL_LIMIT)
        following->since = following->moved_at = following->said_at = now;
    following->asked_at = now;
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

/* One that has yet to name a GPU may be on any. */
static bool may_use(const struct ledger_row *row, struct gpu_id gpu) {
    for (uint32_t i = 0; i < row->gpu_count; i++)
        if (gpu_id_equal(row->gpus[i].id, gpu))
            return true;
    return !row->gpu_count;
}

struct company neighbours_on(const struct gpu_id *gpu, struct digest model) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    struct company company = {0};
    for (int seat = 0; (seat = next_other(&ledger, seat, &row)) >= 0; seat++) {
        if (gpu && !may_use(&row, *gpu))
            continue;
        const bool is_replica = digest_equal(row.model, model);
        company.exists = true;
        company.loads |= is_replica && row.load_began;
        company.serves |= is_replica && !row.load_began && !row.notice.standing.asleep &&
                          !row.notice.standing.waiting_since && notice_is_fresh(&row.notice);
    }
    return company;
}

uint64_t neighbours_private_bytes(struct digest model, struct gpu_id gpu) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    uint64_t most = 0;
    EACH_ROW (seat, &ledger, &row)
        for (const struct ledger_gpu *on = row.gpus; on < row.gpus + row.gpu_count; on++)
            if (digest_equal(row.model, model) && gpu_id_equal(on->id, gpu))
                most = MAX(most, on->private_bytes);
    return most;
}
