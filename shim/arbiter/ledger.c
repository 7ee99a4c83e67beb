#include "shim/arbiter/ledger.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/descriptor.h"

/* A read may meet a write half way, or come between a claim and its first write. */
#define READ_ATTEMPTS 3
#define RELEASED_SIZE offsetof(struct ledger_row, extension)

const char *const process_state_names[PROCESS_STATE_COUNT] = {"starting", "waiting", "loading",
                                                              "ready",    "private", "standby"};

bool ledger_is_swapped(const struct ledger_row *row) {
    for (uint32_t i = 0; i < row->gpu_count; i++)
        if (row->gpus[i].swapped_bytes)
            return true;
    return false;
}

const char *ledger_state_name(const struct ledger_row *row) {
    return ledger_is_swapped(row) ? SWAPPED_STATE_NAME : process_state_names[row->state];
}

static uint64_t checksum_of(const struct ledger_row *row) {
    const size_t skipped = sizeof row->checksum;
    return digest_bytes((const char *)row + skipped, RELEASED_SIZE - skipped, 0).low;
}

/* The seed keeps an old library's row from inheriting the extension of the row's last owner. */
static uint64_t extension_checksum_of(const struct ledger_row *row) {
    const size_t skipped = sizeof row->extension.checksum;
    return digest_bytes((const char *)&row->extension + skipped, sizeof row->extension - skipped,
                        row->checksum)
        .low;
}

void ledger_row_seal(struct ledger_row *row) {
    row->checksum = checksum_of(row);
    row->extension.checksum = extension_checksum_of(row);
}

bool ledger_row_is_valid(const struct ledger_row *row) {
    return row->version == LEDGER_VERSION && row->checksum == checksum_of(row) &&
           row->state < PROCESS_STATE_COUNT && row->gpu_count <= LEDGER_GPUS &&
           memchr(row->label, 0, sizeof row->label) &&
           memchr(row->command, 0, sizeof row->command) &&
           memchr(row->trouble, 0, sizeof row->trouble);
}

static bool read_row(int ledger, int64_t index, struct ledger_row *row) {
    const ssize_t size = pread(ledger, row, sizeof *row, index * LEDGER_ROW_SIZE);
    if (size != sizeof *row || row->extension.checksum != extension_checksum_of(row))
        row->extension = (struct ledger_extension){0};
    return size >= (ssize_t)RELEASED_SIZE && ledger_row_is_valid(row);
}

bool ledger_claim(struct ledger_seat *seat, const struct directory *directory,
                  struct failure *failure) {
    struct lock lock = {0};
    int64_t byte = LOCK_ROW(0);
    enum lock_outcome outcome =
        lock_take_any(&lock, directory, &byte, LOCK_ROW(LEDGER_ROWS - 1), failure);
    if (outcome == LOCK_BUSY)
        fail(failure, "all %d rows of the ledger in %s are taken", LEDGER_ROWS, directory->path);
    if (outcome != LOCK_TAKEN)
        return false;
    lock_release(&seat->lock);
    *seat = (struct ledger_seat){.lock = lock, .index = byte - LOCK_ROW(0)};
    return true;
}

enum ledger_outcome ledger_write(struct ledger_seat *seat, const struct directory *directory,
                                 struct ledger_row *row, struct failure *failure) {
    int ledger = directory_open_file(directory, LEDGER_NAME, O_RDWR | O_CREAT, failure);
    if (ledger < 0)
        return LEDGER_FAILED;
    row->version = LEDGER_VERSION;
    ledger_row_seal(row);

    struct ledger_row stored = {0};
    bool intact = read_row(ledger, seat->index, &stored) && stored.checksum == seat->checksum;
    enum ledger_outcome outcome = intact || !seat->checksum ? LEDGER_WRITTEN : LEDGER_REPAIRED;
    if ((!intact || stored.extension.checksum != row->extension.checksum) &&
        (lseek(ledger, seat->index * LEDGER_ROW_SIZE, SEEK_SET) < 0 ||
         !descriptor_write(ledger, row, sizeof *row))) {
        fail(failure, "cannot write the ledger in %s: %m", directory->path);
        outcome = LEDGER_FAILED;
    }
    seat->checksum = outcome == LEDGER_FAILED ? 0 : row->checksum;
    close(ledger);
    return outcome;
}

/* Whether any row from `index` on has an owner. */
static bool any_live_from(int lock_file, int64_t index) {
    return lock_any_is_busy(lock_file, LOCK_ROW(index), LEDGER_ROWS - index);
}

size_t ledger_visit(const struct directory *directory,
                    void (*visit)(const struct ledger_row *row, void *argument), void *argument) {
    struct failure ignored;
    int lock_file = directory_open_file(directory, LOCK_NAME, O_RDONLY, &ignored);
    if (lock_file < 0)
        return 0;
    int ledger = directory_open_file(directory, LEDGER_NAME, O_RDONLY, &ignored);
    size_t unreadable = 0;
    for (int64_t index = 0; index < LEDGER_ROWS && any_live_from(lock_file, index); index++) {
        if (!lock_is_busy(lock_file, LOCK_ROW(index)))
            continue;
        struct ledger_row row = {0};
        bool valid = false;
        for (int attempt = 0; ledger >= 0 && attempt < READ_ATTEMPTS && !valid; attempt++) {
            if (attempt)
                clock_sleep(1);
            valid = read_row(ledger, index, &row);
        }
        if (valid)
            visit(&row, argument);
        else
            unreadable++;
    }
    if (ledger >= 0)
        close(ledger);
    close(lock_file);
    return unreadable;
}
