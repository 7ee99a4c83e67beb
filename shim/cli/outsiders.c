#include "shim/cli/outsiders.h"

#include "shim/arbiter/ledger.h"
#include "shim/arbiter/lock.h"
#include "shim/arbiter/protocol.h"
#include "shim/base/log.h"
#include "shim/base/thread.h"
#include "shim/cli/card.h"
#include "shim/cli/cli.h"
#include "shim/cli/session.h"

/* A GPU on which the pool has something that it could clear, now or later. */
struct watched {
    struct gpu_id gpu;
    int64_t needed_at;
    uint64_t pool_bytes;
    struct arrivals arrivals;
    struct order order; /* that idle servers have yet to answer, if it has an id */
    int64_t arrived_at;
};

static struct watched *gpus;
static size_t gpu_count;
static struct session session = {.directory.descriptor = -1, .socket = -1};

static struct watched *note_needed(struct gpu_id gpu) {
    size_t index = 0;
    while (index < gpu_count && !gpu_id_equal(gpus[index].gpu, gpu))
        index++;
    if (index == gpu_count) {
        gpus = cli_resize(gpus, ++gpu_count, sizeof *gpus);
        gpus[index] = (struct watched){.gpu = gpu};
    }
    gpus[index].needed_at = clock_now();
    return &gpus[index];
}

static void find_gpus_of_pool(void) {
    struct failure ignored;
    struct gpu_listing *listed = NULL;
    size_t count = 0;
    if ((session.socket >= 0 || session_open(&session, &ignored) == SESSION_OPEN) &&
        session_list_gpus(&session, &listed, &count, &ignored))
        for (size_t i = 0; i < count; i++)
            note_needed(listed[i].gpu)->pool_bytes = listed[i].pool_bytes;
    else
        session_close(&session);
    free(listed);
}

static void find_gpus_of_swappers(void) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row)
        for (size_t i = 0; row.notice.standing.swaps && i < row.notice.gpu_count; i++)
            note_needed(row.notice.gpus[i]);
}

static bool uses(const struct ledger_row *row, struct gpu_id gpu) {
    for (size_t i = 0; i < row->gpu_count; i++)
        if (gpu_id_equal(row->gpus[i].id, gpu))
            return true;
    return false;
}

/* Only a process that swaps tells whether it works. */
static bool rests(const struct notice *notice) {
    const struct standing *standing = &notice->standing;
    return notice_is_fresh(notice) && standing->swaps && !standing->working &&
           !standing->waiting_since;
}

static bool all_rest(struct ledger *ledger, struct gpu_id gpu, const struct numbers *members) {
    struct ledger_row row;
    size_t resting = 0;
    EACH_ROW (seat, ledger, &row) {
        if (uses(&row, gpu) && !rests(&row.notice))
            return false;
        for (size_t i = 0; uses(&row, gpu) && i < members->count; i++)
            resting += presence_is_of(members->items[i], row.client);
    }
    return resting >= members->count && !ledger->unreadable;
}

/* Members are listed last, since each announces itself before it shows in the rest. */
static bool has_arrival(struct watched *watched, struct ledger *ledger) {
    static bool warned;
    struct gpu_look look = {.time = clock_now(), .pool_bytes = watched->pool_bytes};
    int error = card_list_processes(watched->gpu, &look.processes);
    if (!error && !look.processes.count)
        error = card_read_free(watched->gpu, &look.free_bytes);
    if (error && !warned)
        log_info("cannot watch %s for programs without weightpool: NVML gives error %d",
                 text_uuid(watched->gpu.bytes).text, error);
    warned |= error != 0;
    if (error)
        return false;
    look.members.count =
        presence_list(ledger->lock_file, watched->gpu, look.members.items, MOST_NUMBERS);
    look.members_rest = !look.processes.count && all_rest(ledger, watched->gpu, &look.members);
    return arrivals_note(&watched->arrivals, &look);
}

/* Weights that replicas give up together go idle in the pool, so it evicts once more at the end. */
static void make_way(struct watched *watched, struct ledger *ledger) {
    struct ledger_row row;
    bool waits = false;
    EACH_ROW (seat, ledger, &row)
        if (rests(&row.notice) && row.notice.standing.ready_at <= watched->arrived_at &&
            notice_on(&row.notice, watched->gpu).resident_bytes &&
            row.answer.order != watched->order.id) {
            ledger_post(ledger, seat, &row, watched->order);
            waits = true;
        }
    watched->order.id = waits ? watched->order.id : 0;
    const uint64_t evicted = session_evict(&session, watched->gpu, UINT64_MAX);
    if (evicted)
        log_info("evicted %s of idle weights from %s, for a program without weightpool",
                 text_gib(evicted).text, text_uuid(watched->gpu.bytes).text);
}

static void look_at(struct watched *watched) {
    LEDGER_SCOPE(ledger, settings.directory);
    if (has_arrival(watched, &ledger)) {
        watched->order =
            (struct order){.id = digest_unique_id(), .kind = ORDER_MAKE_WAY, .gpu = watched->gpu};
        watched->arrived_at = clock_now();
    }
    if (watched->order.id)
        make_way(watched, &ledger);
}

static void *watch(void *unused) {
    if (!card_load_nvml()) {
        log_info("found no NVML, so idle weights stay when a program without weightpool starts");
        return unused;
    }
    for (int64_t next_search = 0;; clock_sleep(ARRIVAL_CHECK_INTERVAL)) {
        find_gpus_of_pool();
        if (clock_now() >= next_search) {
            find_gpus_of_swappers();
            next_search = clock_now() + QUIET_TIME;
        }
        for (size_t i = gpu_count; i-- > 0;)
            if (clock_now() - gpus[i].needed_at > NOTICE_LIFE)
                gpus[i] = gpus[--gpu_count];
            else
                look_at(&gpus[i]);
    }
}

void outsiders_start_watch(void) {
    if (!thread_start("outsiders", watch, NULL))
        log_warn("cannot start the thread that watches for programs without weightpool");
}
