#include "shim/arbiter/notices.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/arbiter/gpu_id.h"

/* A seat begins with its bell, a word that stays zero. Only the kernel touches it, in futex(), so a
 * file that was cut short raises no SIGBUS. The size suits a mapping with any size of page. */
#define SEAT_SIZE INT64_C(65536)
#define ORDER_OFFSET 64
#define NOTICE_OFFSET 128
#define LOCK_SEAT(index) (LOCK_ROW(LEDGER_ROWS) + (index))
#define FORMAT_VERSION 1
#define READ_ATTEMPTS 3

/* Both kinds of record begin with their checksum. */
static uint64_t checksum_of(const void *record, size_t size) {
    return digest_bytes((const uint64_t *)record + 1, size - sizeof(uint64_t), FORMAT_VERSION).low;
}

static bool read_record(int file, int seat, off_t offset, void *record, size_t size) {
    return pread(file, record, size, seat * SEAT_SIZE + offset) == (ssize_t)size &&
           *(const uint64_t *)record == checksum_of(record, size);
}

static bool write_record(int file, int seat, off_t offset, void *record, size_t size) {
    *(uint64_t *)record = checksum_of(record, size);
    return lseek(file, seat * SEAT_SIZE + offset, SEEK_SET) >= 0 &&
           descriptor_write(file, record, size);
}

static uint32_t *map_bell(int file, int seat) {
    void *bell = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, seat * SEAT_SIZE);
    return bell == MAP_FAILED ? NULL : bell;
}

static bool take_seat(struct notice_seat *seat, const struct directory *directory, int file,
                      struct failure *failure) {
    struct lock lock = {0};
    int64_t byte = LOCK_SEAT(0);
    const enum lock_outcome outcome =
        lock_take_any(&lock, directory, &byte, LOCK_SEAT(NOTICE_SEATS - 1), failure);
    if (outcome == LOCK_BUSY)
        fail(failure, "%d processes in %s allow swapping already", NOTICE_SEATS, directory->path);
    if (outcome != LOCK_TAKEN)
        return false;
    lock_release(&seat->lock);
    if (seat->bell)
        munmap(seat->bell, 1);
    const int index = (int)(byte - LOCK_SEAT(0));
    *seat = (struct notice_seat){lock, index, map_bell(file, index)};
    /* An order for the last owner is not for this one. */
    write_record(file, index, ORDER_OFFSET, &(struct order){0}, sizeof(struct order));
    return true;
}

bool notice_publish(struct notice_seat *seat, struct notice *notice, struct failure *failure) {
    struct directory directory;
    if (!directory_open(&directory, settings.directory, false, failure))
        return false;
    notice->written_at = clock_now();
    const int file = directory_open_file(&directory, NOTICES_NAME, O_RDWR | O_CREAT, failure);
    const bool written =
        file >= 0 &&
        (lock_is_current(&seat->lock, &directory) || take_seat(seat, &directory, file, failure)) &&
        (write_record(file, seat->index, NOTICE_OFFSET, notice, sizeof *notice) ||
         fail(failure, "cannot write %s/" NOTICES_NAME ": %m", directory.path));
    if (file >= 0)
        close(file);
    directory_close(&directory);
    return written;
}

static bool read_order(int file, int seat, struct order *order) {
    return read_record(file, seat, ORDER_OFFSET, order, sizeof *order) &&
           clock_now() < order->expires_at;
}

bool notice_await_order(const struct notice_seat *seat, int64_t patience, struct order *order) {
    const struct timespec span = clock_timespec(patience);
    if (!seat->bell ||
        (syscall(SYS_futex, seat->bell, FUTEX_WAIT, 0, &span, NULL, 0) && errno != ETIMEDOUT))
        clock_sleep(patience);
    NOTICE_BOARD_SCOPE(board, settings.directory);
    return seat->lock.mapping && board.file >= 0 && read_order(board.file, seat->index, order);
}

struct notice_board notice_board_open(const char *path) {
    struct notice_board board = {-1, -1};
    struct directory directory;
    struct failure ignored;
    if (!directory_open(&directory, path, false, &ignored))
        return board;
    board.file = directory_open_file(&directory, NOTICES_NAME, O_RDWR, &ignored);
    if (board.file >= 0)
        board.lock_file = directory_open_file(&directory, LOCK_NAME, O_RDONLY, &ignored);
    directory_close(&directory);
    return board;
}

void notice_board_close(const struct notice_board *board) {
    if (board->file >= 0)
        close(board->file);
    if (board->lock_file >= 0)
        close(board->lock_file);
}

static bool read_notice(int file, int seat, struct notice *notice) {
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++, clock_sleep(1))
        if (read_record(file, seat, NOTICE_OFFSET, notice, sizeof *notice))
            return notice->gpu_count <= LEDGER_GPUS &&
                   memchr(notice->label, 0, sizeof notice->label) &&
                   memchr(notice->obstacle, 0, sizeof notice->obstacle);
    return false;
}

int notice_next(const struct notice_board *board, int seat, struct notice *notice) {
    for (; board->lock_file >= 0 && seat < NOTICE_SEATS &&
           lock_any_is_busy(board->lock_file, LOCK_SEAT(seat), NOTICE_SEATS - seat);
         seat++)
        if (lock_is_busy(board->lock_file, LOCK_SEAT(seat)) &&
            read_notice(board->file, seat, notice))
            return seat;
    return -1;
}

void notice_post_order(const struct notice_board *board, int seat, const struct notice *notice,
                       struct order *order) {
    struct order waiting;
    if (!read_order(board->file, seat, &waiting) ||
        (waiting.id == notice->order_done && waiting.id != order->id))
        write_record(board->file, seat, ORDER_OFFSET, order, sizeof *order);
    uint32_t *bell = map_bell(board->file, seat);
    if (bell) {
        syscall(SYS_futex, bell, FUTEX_WAKE, 1, NULL, NULL, 0);
        munmap(bell, 1);
    }
}

bool notice_is_fresh(const struct notice *notice) {
    return notice->written_at > clock_now() - NOTICE_LIFE;
}

bool gpu_id_selects(struct gpu_id selection, struct gpu_id gpu) {
    return gpu_id_equal(selection, (struct gpu_id){0}) || gpu_id_equal(selection, gpu);
}

struct notice_gpu notice_on(const struct notice *notice, struct gpu_id gpu) {
    struct notice_gpu sum = {.id = gpu};
    for (const struct notice_gpu *next = notice->gpus; next < notice->gpus + notice->gpu_count;
         next++)
        if (gpu_id_selects(gpu, next->id)) {
            sum.private_bytes += next->private_bytes;
            sum.weight_bytes += next->weight_bytes;
            sum.resident_bytes += next->resident_bytes;
            sum.swapped_bytes += next->swapped_bytes;
        }
    return sum;
}
