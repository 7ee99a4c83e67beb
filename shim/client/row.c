#include "shim/client/row.h"

#include <stdio.h>
#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/client/client.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ledger_seat seat;
static struct ledger_row row;
static _Atomic int64_t reseated_at;

bool row_join(const struct directory *directory, struct failure *failure) {
    MUTEX_SCOPE(&mutex);
    row.pid = getpid();
    row.client = client_name();
    row.model = model_own()->key;
    row.program = model_own()->program;
    row.files = model_own()->files;
    (void)gethostname(row.host, sizeof row.host - 1); /* it stays empty */
    snprintf(row.release, sizeof row.release, "%s", WEIGHTPOOL_VERSION);
    memcpy(row.label, model_own()->label, sizeof row.label);
    snprintf(row.command, sizeof row.command, "%s", model_own_command());
    return ledger_claim(&seat, directory, failure);
}

void row_leave(void) {
    MUTEX_SCOPE(&mutex);
    lock_release(&seat.lock);
}

int row_seat(void) {
    MUTEX_SCOPE(&mutex);
    return seat.index;
}

void row_copy(struct ledger_row *copy) {
    MUTEX_SCOPE(&mutex);
    *copy = row;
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
    } else if (lock_is_current(&seat.lock, &directory)) {
        outcome = ledger_write(&seat, &directory, &row, &failure);
    } else if (ledger_claim(&seat, &directory, &failure) &&
               ledger_write(&seat, &directory, &row, &failure) != LEDGER_FAILED) {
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
    pthread_mutex_lock(&mutex);
    return &row;
}

void row_scope_end(struct ledger_row *const *scope) {
    (void)scope;
    if (seat.lock.mapping)
        write_row();
    pthread_mutex_unlock(&mutex);
}
