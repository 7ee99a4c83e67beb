#include "shim/arbiter/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A read may come between a claim and its first write, or meet each copy half written in turn. */
#define READ_ATTEMPTS 3
#define BELL_OFFSET (LEDGER_ROW_SIZE - sizeof(uint64_t))
#define ORDER_OFFSET (BELL_OFFSET - sizeof(struct order))

_Static_assert(sizeof(struct ledger_row) <= ORDER_OFFSET, "a row must fit its seat");

const char *const process_state_names[PROCESS_STATE_COUNT] = {
    "starting", "waiting", "loading", "ready", "private", "standby", "swapped"};

static off_t offset_of(int seat, size_t offset) {
    return (off_t)seat * LEDGER_ROW_SIZE + (off_t)offset;
}

/* A row and an order both begin with their checksum. */
static uint64_t checksum_of(const void *record, size_t size) {
    return digest_bytes((const uint64_t *)record + 1, size - sizeof(uint64_t), 0).low;
}

static bool read_record(int file, off_t offset, void *record, size_t size) {
    return pread(file, record, size, offset) == (ssize_t)size &&
           *(const uint64_t *)record == checksum_of(record, size);
}

static bool write_record(int file, off_t offset, const void *record, size_t size) {
    return lseek(file, offset, SEEK_SET) >= 0 && descriptor_write(file, record, size);
}

#define ENDS(text) memchr(text, 0, sizeof(text))

/* A writer may lose the processor half way through a row. So each is written twice, first to this
 * place behind all the seats, and one of the two is always whole. */
static int spare_of(int seat) {
    return LEDGER_ROWS + seat;
}

static bool read_row(int file, int seat, struct ledger_row *row) {
    row->version = 0;
    return read_record(file, offset_of(seat, 0), row, sizeof *row) &&
           row->version == LEDGER_VERSION && row->state < PROCESS_STATE_COUNT &&
           row->gpu_count <= LEDGER_GPUS && row->notice.gpu_count <= LEDGER_GPUS &&
           ENDS(row->label) && ENDS(row->host) && ENDS(row->release) && ENDS(row->command) &&
           ENDS(row->trouble) && ENDS(row->notice.obstacle);
}

bool ledger_claim(struct ledger_seat *seat, const struct directory *directory,
                  struct failure *failure) {
    const enum lock_outcome outcome =
        lock_take(&seat->lock, directory, LOCK_ROW(0), LEDGER_ROWS, failure);
    if (outcome == LOCK_BUSY)
        fail(failure, "all %d rows of the ledger in %s are taken", LEDGER_ROWS, directory->path);
    if (outcome == LOCK_TAKEN)
        *seat = (struct ledger_seat){seat->lock, .index = (int)(seat->lock.byte - LOCK_ROW(0))};
    return outcome == LOCK_TAKEN;
}

enum ledger_outcome ledger_write(struct ledger_seat *seat, const struct directory *directory,
                                 struct ledger_row *row, struct failure *failure) {
    const int file = directory_open_file(directory, LEDGER_NAME, O_RDWR | O_CREAT, failure);
    if (file < 0)
        return LEDGER_FAILED;
    row->version = LEDGER_VERSION;
    row->checksum = checksum_of(row, sizeof *row);
    struct ledger_row stored;
    const bool intact = read_row(file, seat->index, &stored) && stored.checksum == seat->checksum;
    enum ledger_outcome outcome = intact || !seat->checksum ? LEDGER_WRITTEN : LEDGER_REPAIRED;
    const bool is_due = !intact || stored.checksum != row->checksum;
    /* Under a small limit on the size of files, the row does without. */
    if (is_due)
        (void)write_record(file, offset_of(spare_of(seat->index), 0), row, sizeof *row);
    if (is_due && !write_record(file, offset_of(seat->index, 0), row, sizeof *row)) {
        fail(failure, "cannot write the ledger in %s: %m", directory->path);
        outcome = LEDGER_FAILED;
    }
    seat->checksum = outcome == LEDGER_FAILED ? 0 : row->checksum;
    close(file);
    return outcome;
}

struct ledger ledger_open(const char *path) {
    DIRECTORY_SCOPE(directory, path, false, FAILURE_IGNORED);
    const int lock_file = directory_open_file(&directory, LOCK_NAME, O_RDONLY, FAILURE_IGNORED);
    int file = directory_open_file(&directory, LEDGER_NAME, O_RDWR, FAILURE_IGNORED);
    /* A monitor may have the directory mounted read-only. */
    if (file < 0)
        file = directory_open_file(&directory, LEDGER_NAME, O_RDONLY, FAILURE_IGNORED);
    return (struct ledger){.lock_file = lock_file, .file = file};
}

void ledger_close(const struct ledger *ledger) {
    if (ledger->file >= 0)
        close(ledger->file);
    if (ledger->lock_file >= 0)
        close(ledger->lock_file);
}

bool ledger_read(struct ledger *ledger, int seat, struct ledger_row *row) {
    for (int attempt = 1; lock_is_busy(ledger->lock_file, LOCK_ROW(seat), 1); attempt++) {
        /* Another version leaves the spare of the seat's last owner as it was. */
        if (read_row(ledger->file, seat, row) ||
            (row->version == LEDGER_VERSION && read_row(ledger->file, spare_of(seat), row)))
            return true;
        if (attempt == READ_ATTEMPTS) {
            ledger->unreadable++;
            ledger->of_other_version +=
                row->version && row->version <= UINT8_MAX && row->version != LEDGER_VERSION;
            break;
        }
        clock_sleep(1);
    }
    return false;
}

bool ledger_follow(struct ledger *ledger, int seat, struct ledger_row *row) {
    struct ledger_row now;
    if (!ledger_read(ledger, seat, &now))
        return lock_is_busy(ledger->lock_file, LOCK_ROW(seat), 1);
    if (!digest_equal(now.client, row->client))
        return false;
    *row = now;
    return true;
}

int ledger_next(struct ledger *ledger, int seat, struct ledger_row *row) {
    for (;
         seat < LEDGER_ROWS && lock_is_busy(ledger->lock_file, LOCK_ROW(seat), LEDGER_ROWS - seat);
         seat++)
        if (ledger_read(ledger, seat, row))
            return seat;
    return -1;
}

bool ledger_explain_unreadable(const struct ledger *ledger, struct failure *failure) {
    if (ledger->of_other_version)
        return fail(failure,
                    "%zu processes in this pool are of another version of weightpool "
                    "than " WEIGHTPOOL_VERSION ", and share nothing with it; " OTHER_VERSION_REMEDY,
                    ledger->of_other_version);
    return !ledger->unreadable ||
           fail(failure, "%zu processes have no readable row in the ledger", ledger->unreadable);
}

/* NULL if there is no ledger. The bell's value means nothing, but a wait has to name it. */
static uint32_t *map_bell(const struct ledger *ledger, int seat, uint32_t *value) {
    const off_t offset = offset_of(seat, BELL_OFFSET), in_page = offset % getpagesize();
    char *page = pread(ledger->file, value, sizeof *value, offset) < 0
                     ? MAP_FAILED
                     : mmap(NULL, 1, PROT_READ, MAP_SHARED, ledger->file, offset - in_page);
    return page == MAP_FAILED ? NULL : (uint32_t *)(void *)(page + in_page);
}

static void unmap_bell(uint32_t *bell) {
    if (bell)
        munmap((char *)bell - (uintptr_t)bell % (uintptr_t)getpagesize(), 1);
}

void ledger_ring(const struct ledger *ledger, int seat) {
    uint32_t *bell = map_bell(ledger, seat, &(uint32_t){0});
    if (bell)
        syscall(SYS_futex, bell, FUTEX_WAKE, 1, NULL, NULL, 0);
    unmap_bell(bell);
}

bool ledger_await_bell(const char *path, int seat, int64_t patience) {
    /* No descriptor stays open during the wait, since the program may reuse its number. */
    const struct ledger ledger = ledger_open(path);
    uint32_t value = 0, *bell = map_bell(&ledger, seat, &value);
    ledger_close(&ledger);
    const struct timespec span = clock_timespec(patience);
    const bool rang = bell && syscall(SYS_futex, bell, FUTEX_WAIT, value, &span, NULL, 0) == 0;
    if (!rang && (!bell || errno != ETIMEDOUT))
        clock_sleep(patience);
    unmap_bell(bell);
    return rang;
}

bool ledger_read_order(const struct ledger *ledger, int seat, struct digest client,
                       struct order *order) {
    return read_record(ledger->file, offset_of(seat, ORDER_OFFSET), order, sizeof *order) &&
           digest_equal(order->client, client) && clock_now() < order->expires_at;
}

void ledger_post(const struct ledger *ledger, int seat, const struct ledger_row *row,
                 struct order order) {
    struct order waiting;
    const bool is_taken = ledger_read_order(ledger, seat, row->client, &waiting) &&
                          waiting.id != row->answer.order && waiting.id != order.id;
    if (is_taken || order.id == row->answer.order)
        return;
    order.client = row->client;
    /* An order that a stopped process finds late must not be carried out. */
    order.expires_at = clock_now() + NOTICE_LIFE;
    order.checksum = checksum_of(&order, sizeof order);
    write_record(ledger->file, offset_of(seat, ORDER_OFFSET), &order, sizeof order);
    ledger_ring(ledger, seat);
}

bool notice_is_fresh(const struct notice *notice) {
    return notice->written_at && notice->written_at > clock_now() - NOTICE_LIFE;
}

struct stake notice_on(const struct notice *notice, struct gpu_id gpu) {
    struct stake sum = {0};
    for (size_t i = 0; i < notice->gpu_count; i++) {
        const struct stake *stake = &notice->stakes[i];
        if (!gpu_id_selects(gpu, notice->gpus[i]))
            continue;
        sum.private_bytes += stake->private_bytes;
        sum.weight_bytes += stake->weight_bytes;
        sum.common_bytes += stake->common_bytes;
        sum.resident_bytes += stake->resident_bytes;
        sum.swapped_bytes += stake->swapped_bytes;
        sum.wanted_bytes += stake->wanted_bytes;
    }
    return sum;
}

struct stake *notice_stake(struct notice *notice, struct gpu_id gpu) {
    size_t index = 0;
    while (index < notice->gpu_count && !gpu_id_equal(notice->gpus[index], gpu))
        index++;
    if (index == LEDGER_GPUS)
        return NULL;
    notice->gpus[index] = gpu;
    notice->gpu_count = MAX(notice->gpu_count, index + 1);
    return &notice->stakes[index];
}
