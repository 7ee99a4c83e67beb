#include "shim/member/heartbeat.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/text.h"
#include "shim/base/thread.h"
#include "shim/client/requests.h"
#include "shim/guard/slot.h"
#include "shim/settle/background.h"
#include "shim/settle/commit_requests.h"
#include "shim/space/outside.h"
#include "shim/space/usage.h"
#include "shim/swap/swap.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"

static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool joined, needs_keeper;
static struct ledger_seat seat;
static int64_t reseated_at;
static _Atomic uint64_t known_keeper;

static enum process_state state_of(const struct usage *total, bool in_trouble) {
    if (election_parked)
        return PROCESS_STANDBY;
    if (election_waiting)
        return PROCESS_WAITING;
    if (total->shared_bytes && !process.loading)
        return PROCESS_READY;
    if (in_trouble && !total->shared_bytes)
        return PROCESS_PRIVATE;
    if (process.loading && needs_keeper)
        return PROCESS_LOADING;
    return process.activity.last_change || process.activity.driver_grew_at || outside_uploaded_at()
               ? PROCESS_PRIVATE
               : PROCESS_STARTING;
}

/* Swapped memory is no trouble until the process runs from it. */
static uint64_t slow_bytes(const struct device *device) {
    return device->host_bytes + (gate_flags & GATE_ASLEEP ? 0 : device->swapped_bytes);
}

static void describe_gpu(struct device *device, const struct directory *directory,
                         struct ledger_gpu *row, struct ledger_extension *extension) {
    const struct holdings holdings = usage_holdings(device);
    const struct usage *usage = usage_of(device);
    *row =
        (struct ledger_gpu){.id = device->id,
                            .ordinal = (uint64_t)device->ordinal,
                            .shared_bytes = usage->shared_bytes,
                            .private_bytes = usage->private_bytes,
                            .deferred_bytes = usage->deferred_bytes,
                            .swapped_bytes = gate_flags & GATE_ASLEEP ? device->swapped_bytes : 0,
                            .host_bytes = slow_bytes(device),
                            .mappings = usage->mappings,
                            .uploaded_bytes = holdings.sent - device->skipped_bytes,
                            .skipped_bytes = device->skipped_bytes};
    memcpy(row->unshared, holdings.unshared, sizeof holdings.unshared);
    row->knows_bounds = usage_knows_bounds(device);
    extension->has_tensors |= holdings.has_tensors;
    extension->finds_weights = holdings.finds_weights;
    election_describe(&device->election, directory, row);
}

/* Needs the lock. */
static void describe(struct ledger_row *row, const struct directory *directory,
                     struct commit_requests commits) {
    memset(row, 0, sizeof *row);
    row->pid = getpid();
    row->model = model_own()->key;
    row->extension.client = client_name();
    memcpy(row->label, model_own()->label, sizeof row->label);
    snprintf(row->command, sizeof row->command, "%s", model_own_command());

    const bool current = client_is_connected() && commits.keeper == client_keeper();
    row->commits_done = current ? commits.done : client_is_connected() ? 0 : UINT64_MAX;
    row->commit_failed = current ? commits.failed : 0;

    /* Waiters must not take a writer that is inside one long call for a stalled one. */
    process.progress +=
        process.uploads_in_flight > 0 || (process.loading && gate_holds_slow_call());
    row->progress = process.progress;
    row->settles = process.settles;
    row->detaches = process.detaches;
    row->trials = process.trials;
    for (struct device *device = devices; device && row->gpu_count < LEDGER_GPUS;
         device = device->next)
        describe_gpu(device, directory, &row->gpus[row->gpu_count++], &row->extension);
    const struct usage total = usage_total();
    snprintf(row->trouble, sizeof row->trouble, "%s", trouble_current().text);
    row->state = state_of(&total, row->trouble[0]);
    /* As trouble, so that the health checks of older releases fail too. */
    for (const struct device *device = devices; device && !row->trouble[0]; device = device->next)
        if (slow_bytes(device))
            snprintf(row->trouble, sizeof row->trouble,
                     "%s is in host memory, which is slow, because GPU %d is full",
                     text_gib(slow_bytes(device)).text, device->ordinal);
}

/* The old figures stand. But they may be from before the election, and waiters know their writer by
 * its locks. */
static void describe_busy(struct ledger_row *row, const struct directory *directory) {
    row->progress = ++process.progress;
    struct device *device = devices;
    for (uint32_t i = 0; device && i < row->gpu_count; i++, device = device->next)
        election_describe(&device->election, directory, &row->gpus[i]);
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

static void publish(const struct directory *directory) {
    static struct ledger_row row;
    struct failure failure;
    /* Before the figures, so that they are at least as new as the commit that this reports. */
    const struct commit_requests commits = commit_requests_read();
    /* The driver may compile a kernel under the lock. */
    const bool is_first_row = !joined;
    if (is_first_row)
        memory_lock();
    if (is_first_row || memory_lock_within(HEARTBEAT_INTERVAL)) {
        describe(&row, directory, commits);
        memory_unlock();
    } else {
        describe_busy(&row, directory);
    }
    enum ledger_outcome outcome = LEDGER_FAILED;
    if (lock_is_current(&seat.lock, directory)) {
        outcome = ledger_write(&seat, directory, &row, &failure);
    } else if (ledger_claim(&seat, directory, &failure) &&
               ledger_write(&seat, directory, &row, &failure) != LEDGER_FAILED) {
        outcome = LEDGER_REPAIRED;
        reseated_at = clock_now();
    }
    if (outcome == LEDGER_REPAIRED)
        fail(&failure, "the ledger in %s was deleted or damaged, and is written anew",
             directory->path);
    if (outcome != LEDGER_WRITTEN)
        report_accident(failure.text);
}

static void keep_row(void) {
    struct directory directory;
    struct failure failure, explained;
    if (directory_open(&directory, settings.directory, true, &failure)) {
        publish(&directory);
        directory_close(&directory);
    } else {
        fail(&explained, "cannot write the ledger: %.400s", failure.text);
        report_accident(explained.text);
    }
}

static void reconnect(void) {
    static int64_t next_try, interval = SHORTEST_RECONNECT;
    struct failure failure;
    if (clock_now() < next_try)
        return;
    if (client_connect(true, &failure)) {
        trouble_note_keeper(NULL);
        interval = SHORTEST_RECONNECT;
    } else {
        trouble_note_keeper(&failure);
        interval = MIN(interval + interval / 4, LONGEST_RECONNECT);
    }
    next_try = clock_now() + interval;
}

/* Learns of requests by `weightpool commit`. */
static bool ping(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    uint64_t keeper = 0, requests = 0;
    MUTEX_SCOPE(&mutex);
    const bool answered = request_ping(process.absent_pages > 0, &keeper, &requests);
    if (answered)
        commit_requests_note_count(keeper, requests);
    return answered;
}

static void keep_keeper(void) {
    static bool loss_reported;
    const bool needed = needs_keeper;
    const bool answered = ping();
    if (!needed)
        return;
    const uint64_t keeper = client_keeper(), known = known_keeper;
    if (known && !loss_reported && (!answered || keeper != known)) {
        struct failure loss = client_last_loss();
        /* Deleting the directory also ends its keeper, and the deletion has had its line already.
         */
        log_line(reseated_at && clock_now() - reseated_at < SAME_ACCIDENT_WINDOW ? LOG_DEBUG
                                                                                 : LOG_WARN,
                 "%s; shared memory stays valid, and is committed again when a keeper is back",
                 loss.text[0] ? loss.text : "the keeper was replaced");
        loss_reported = true;
    }
    if (!answered) {
        reconnect();
        return;
    }
    if (loss_reported || keeper != known) {
        trouble_note_keeper(NULL);
        background_note_new_keeper();
    }
    known_keeper = keeper;
    loss_reported = false;
    request_flush_releases();
}

static void *beat(void *unused) {
    for (; !process.exiting; clock_sleep(HEARTBEAT_INTERVAL)) {
        keep_row();
        keep_keeper();
        slots_refresh();
    }
    return unused;
}

static bool start_threads(struct failure *failure) {
    static bool has_settle_thread;
    has_settle_thread = has_settle_thread || background_start();
    return (has_settle_thread && swap_start() && thread_start("weightpool-beat", beat, NULL)) ||
           fail(failure, "cannot start a thread");
}

bool heartbeat_join(bool create, struct failure *failure) {
    if (joined)
        return true;
    MUTEX_SCOPE(&joining);
    struct directory directory;
    if (!joined && directory_open(&directory, settings.directory, create, failure)) {
        if (ledger_claim(&seat, &directory, failure)) {
            publish(&directory);
            joined = start_threads(failure);
        }
        if (!joined)
            lock_release(&seat.lock);
        directory_close(&directory);
    }
    return joined;
}

bool heartbeat_need_keeper(struct failure *failure) {
    /* After the first try it is the thread's job, or a keeper that hangs would hold up every call.
     */
    if (needs_keeper) {
        *failure = trouble_with_keeper();
        if (!failure->text[0])
            *failure = client_last_loss();
        return client_is_connected();
    }
    bool connected = client_connect(true, failure);
    if (connected && ping())
        known_keeper = client_keeper();
    needs_keeper = true;
    return connected;
}
