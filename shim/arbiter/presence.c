#include "shim/arbiter/presence.h"

/* A number is part of the client's name, and then a count of its announcements. */
#define COUNTS 256
#define NUMBERS (INT64_C(1) << 32)

/* Below all named locks, and the reservations of failover groups. */
static int64_t first_byte(struct gpu_id gpu) {
    return lock_byte(digest_bytes(&gpu, sizeof gpu, 0)) / 4 / NUMBERS * NUMBERS;
}

void presence_announce(struct lock *lock, const char *path, struct gpu_id gpu,
                       struct digest client) {
    static _Atomic uint32_t count;
    const uint32_t number = (uint32_t)digest_fold(client) * COUNTS + count++ % COUNTS;
    struct directory directory;
    struct failure ignored;
    if (!directory_open(&directory, path, false, &ignored))
        return;
    lock_release(lock);
    lock_take(lock, &directory, first_byte(gpu) + number, &ignored);
    directory_close(&directory);
}

size_t presence_list(int lock_file, struct gpu_id gpu, uint32_t *numbers, size_t capacity) {
    const int64_t first = first_byte(gpu), end = first + NUMBERS;
    size_t count = 0;
    for (int64_t byte = first;
         count < capacity && (byte = lock_first_busy(lock_file, byte, end)) < end; byte++)
        numbers[count++] = (uint32_t)(byte - first);
    return count;
}

bool presence_is_of(uint32_t number, struct digest client) {
    return number - number % COUNTS == (uint32_t)digest_fold(client) * COUNTS;
}
