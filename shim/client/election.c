#include "shim/client/election.h"

#include <inttypes.h>

#include "shim/base/log.h"
#include "shim/base/thread.h"
#include "shim/client/neighbours.h"
#include "shim/client/requests.h"
#include "shim/client/server.h"
#include "shim/trace/trace.h"

_Atomic int election_waiting;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

enum wait_outcome {
    WAIT_NONE,
    WAIT_BRIEF,
    WAIT_ENDED,
    WAIT_ABANDONED
};

struct sighting {
    int pid;
    struct digest client;
    uint64_t progress, uploaded, allocated;
};

/* Versions share no memory, so they do not wait for each other either. */
static int64_t byte_for(const struct election *election, const void *name, size_t size) {
    const struct digest gpu = digest_bytes(&election->gpu, sizeof election->gpu, 0);
    return lock_byte(digest_extend(gpu, name, size)) ^ (int64_t)PROTOCOL_VERSION << 32;
}

static int64_t size_byte(const struct election *election, uint64_t size) {
    return byte_for(election, &size, sizeof size);
}

static int64_t model_byte(const struct election *election) {
    return byte_for(election, &model_own()->key, sizeof(struct digest));
}

static enum lock_outcome take(struct lock *lock, int64_t byte) {
    MUTEX_SCOPE(&mutex);
    if (lock->mapping)
        return LOCK_TAKEN;
    DIRECTORY_SCOPE(directory, settings.directory, true, FAILURE_IGNORED);
    return lock_take(lock, &directory, byte, 1, FAILURE_IGNORED);
}

static void give_up(struct lock *lock) {
    MUTEX_SCOPE(&mutex);
    lock_release(lock);
}

/* Leaves the sighting alone if no row has that byte. */
static void find_writer(int64_t byte, struct sighting *sighting) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row)
        for (const struct ledger_gpu *gpu = row.gpus; gpu < row.gpus + row.gpu_count; gpu++)
            for (int which = 0; which < WRITER_LOCKS; which++)
                if (gpu->writer_locks[which] == byte)
                    *sighting = (struct sighting){
                        row.pid, row.client, row.progress, gpu->uploaded_bytes + gpu->skipped_bytes,
                        gpu->shared_bytes + gpu->private_bytes + gpu->deferred_bytes};
}

static bool is_held(int64_t byte) {
    return lock_is_busy_in(settings.directory, byte, 1);
}

static struct short_text name_of(const struct sighting *sighting) {
    struct short_text name = {""};
    if (sighting->pid)
        text_append(name.text, sizeof name.text, "process %d", sighting->pid);
    else
        text_append(name.text, sizeof name.text, "another process");
    return name;
}

void election_trace_wait(const struct election *election, const char *what, int pid,
                         int64_t start) {
    TRACE("wait", "\"gpu\":%d,\"for\":\"%s\",\"writer\":%d,\"duration\":%" PRId64,
          election->ordinal, what, pid, (clock_now() - start) * 1000);
}

static enum wait_outcome await_release(struct election *election, int64_t byte, int64_t deadline) {
    if (!is_held(byte))
        return WAIT_NONE;
    if (election->gave_up)
        return WAIT_ABANDONED;
    const int64_t start = clock_now();
    int64_t now = start, moved = start, next_look = start + SHORTEST_LOAD, next_report = start;
    enum wait_outcome outcome = WAIT_BRIEF;
    struct sighting seen = {0};
    election_waiting++;
    for (; outcome != WAIT_ABANDONED && is_held(byte); now = clock_now()) {
        if (now >= next_look) {
            const struct sighting before = seen;
            find_writer(byte, &seen);
            outcome = WAIT_ENDED;
            next_look = now + HEARTBEAT_INTERVAL;
            if (seen.progress != before.progress || seen.pid != before.pid)
                moved = now;
            if (now >= next_report && (seen.pid || now - start > SECOND)) {
                log_info("waiting for %s to load the model on GPU %d: %s of %s so far",
                         name_of(&seen).text, election->ordinal,
                         text_gib(MIN(seen.uploaded, seen.allocated)).text,
                         text_gib(seen.allocated).text);
                next_report = now + WAIT_REPORT_INTERVAL;
            }
        }
        if (now - moved >= WRITER_STALL_LIMIT || now >= deadline) {
            log_warn("%s %s; going on without it", name_of(&seen).text,
                     now >= deadline ? "is still loading after WEIGHTPOOL_TIMEOUT"
                                     : "has shown no progress for 10 s");
            outcome = WAIT_ABANDONED;
            election->gave_up = true;
            neighbours_note_silent(seen.client);
        }
        clock_sleep(POLL_INTERVAL);
    }
    election_waiting--;
    election_trace_wait(election, "writer", seen.pid, start);
    return outcome;
}

static bool is_predicted(const struct election *election, uint64_t size) {
    return request_predict(election->gpu, size, UINT64_MAX).allocations > 0;
}

/* An idle model goes to one process, and the others then share with that. */
static bool is_in_use(const struct election *election) {
    const struct usage_reply pool = request_usage(election->gpu);
    return pool.model_ready && !pool.model_is_idle;
}

static void contend(struct election *election, uint64_t size, int64_t deadline) {
    struct lock *lock = &election->writer[WRITER_OF_MODEL];
    for (int waits = 0; clock_now() < deadline;) {
        if (take(lock, model_byte(election)) != LOCK_BUSY) {
            /* Asked under the lock, since a writer may have finished just before. */
            if (is_in_use(election) && (waits || is_predicted(election, size)))
                give_up(lock);
            return;
        }
        const enum wait_outcome outcome =
            waits < MOST_WRITER_WAITS ? await_release(election, model_byte(election), deadline)
                                      : WAIT_ABANDONED;
        if (outcome == WAIT_ABANDONED)
            return;
        waits += outcome == WAIT_ENDED;
    }
}

static bool has_commit(const struct election *election, uint64_t size) {
    return client_connect(false, FAILURE_IGNORED) &&
           (request_usage(election->gpu).model_ready ||
            (is_predicted(election, size) && !is_held(size_byte(election, size))));
}

static bool await_commit(const struct election *election, uint64_t size, int64_t deadline) {
    if (has_commit(election, size))
        return true;
    const int64_t start = clock_now();
    log_info("waiting for a process to commit the model %s on GPU %d (WEIGHTPOOL_MODE=read)",
             model_own()->label, election->ordinal);
    election_waiting++;
    bool committed = false;
    while (!committed && clock_now() < deadline) {
        clock_sleep(INT64_C(5) * POLL_INTERVAL);
        committed = has_commit(election, size);
    }
    election_waiting--;
    election_trace_wait(election, "commit", 0, start);
    return committed;
}

static bool announce(struct lock *lock, int64_t byte) {
    MUTEX_SCOPE(&mutex);
    DIRECTORY_SCOPE(directory, settings.directory, true, FAILURE_IGNORED);
    return lock_take(lock, &directory, byte, 1, FAILURE_IGNORED) == LOCK_TAKEN;
}

static bool has_announced(const struct lock *lock, int64_t byte) {
    MUTEX_SCOPE(&mutex);
    return lock->byte == byte;
}

static bool await_announcer(struct election *election, int which, int64_t byte) {
    return !has_announced(&election->writer[which], byte) && settings.timeout &&
           await_release(election, byte, clock_now() + settings.timeout) != WAIT_NONE;
}

bool election_announce_size(struct election *election, uint64_t size) {
    return announce(&election->writer[WRITER_OF_SIZE], size_byte(election, size));
}

static int64_t content_byte(const struct election *election, struct digest content) {
    return byte_for(election, (struct digest[]){content, {0}}, 2 * sizeof content);
}

bool election_announce_content(struct election *election, struct digest content) {
    return announce(&election->writer[WRITER_OF_CONTENT], content_byte(election, content));
}

void election_await_content(struct election *election, struct digest content) {
    await_announcer(election, WRITER_OF_CONTENT, content_byte(election, content));
}

bool election_await_size(struct election *election, uint64_t size) {
    return await_announcer(election, WRITER_OF_SIZE, size_byte(election, size));
}

struct lock election_take_size_turn(const struct election *election, uint64_t size) {
    struct lock turn = {0};
    const int64_t byte = byte_for(election, (uint64_t[]){size, 0, 0}, 3 * sizeof size);
    for (const int64_t deadline = clock_now() + CALL_PATIENCE;
         take(&turn, byte) == LOCK_BUSY && clock_now() < deadline;)
        clock_sleep(CALL_RETRY_INTERVAL);
    return turn;
}

void election_end_size_turn(struct lock *turn) {
    give_up(turn);
}

bool election_run(struct election *election, uint64_t first_size, struct failure *failure) {
    const int64_t deadline = clock_now() + settings.timeout;
    if (settings.mode == MODE_READ)
        return await_commit(election, first_size, deadline) ||
               fail(failure, "no process committed the model %s within WEIGHTPOOL_TIMEOUT",
                    model_own()->label);
    if (!failover_claim(election->gpu))
        await_release(election, model_byte(election), deadline);
    else if (settings.mode == MODE_WRITE || !settings.timeout)
        election_resume(election);
    else
        contend(election, first_size, deadline);
    /* For processes in mode read that name the model differently. */
    if (settings.mode == MODE_WRITE)
        election_announce_size(election, first_size);
    return true;
}

void election_await_writer(struct election *election) {
    if (settings.mode != MODE_WRITE)
        await_release(election, model_byte(election), clock_now() + settings.timeout);
}

void election_resume(struct election *election) {
    if (settings.mode != MODE_READ)
        take(&election->writer[WRITER_OF_MODEL], model_byte(election));
}

void election_resign(struct election *election) {
    for (int which = WRITER_LOCKS; which-- > 0;)
        give_up(&election->writer[which]);
}

bool election_has_writer(const struct election *election) {
    return is_held(model_byte(election));
}

void election_describe(struct election *election, struct ledger_gpu *row) {
    DIRECTORY_SCOPE(directory, settings.directory, true, FAILURE_IGNORED);
    MUTEX_SCOPE(&mutex);
    for (int which = 0; which < WRITER_LOCKS && directory.descriptor >= 0; which++) {
        struct lock *lock = &election->writer[which];
        if (lock->mapping)
            lock_hold(lock, &directory, lock->byte, 1, FAILURE_IGNORED);
        row->writer_locks[which] = lock->byte;
    }
}

static int64_t trial_byte(const struct election *election) {
    return byte_for(election, "trial", sizeof "trial");
}

bool election_take_trial_turn(struct election *election) {
    return take(&election->trial, trial_byte(election)) != LOCK_BUSY;
}

void election_end_trial_turn(struct election *election) {
    give_up(&election->trial);
}

bool election_neighbour_has_trial(const struct election *election) {
    MUTEX_SCOPE(&mutex);
    return !election->trial.mapping && is_held(trial_byte(election));
}

/* The first of a byte for each process. */
static int64_t transient_bytes(const struct election *election) {
    return byte_for(election, "transient", sizeof "transient") / LEDGER_ROWS * LEDGER_ROWS;
}

void election_announce_transient(struct election *election) {
    DIRECTORY_SCOPE(directory, settings.directory, false, FAILURE_IGNORED);
    MUTEX_SCOPE(&mutex);
    lock_take(&election->transient, &directory, transient_bytes(election), LEDGER_ROWS,
              FAILURE_IGNORED);
}

void election_retract_transient(struct election *election) {
    give_up(&election->transient);
}

bool election_neighbour_has_transient(const struct election *election) {
    MUTEX_SCOPE(&mutex);
    return !election->transient.mapping &&
           lock_is_busy_in(settings.directory, transient_bytes(election), LEDGER_ROWS);
}
