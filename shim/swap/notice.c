#include "shim/swap/notice.h"

#include <stdio.h>

#include "shim/arbiter/model.h"
#include "shim/base/thread.h"
#include "shim/client/neighbours.h"
#include "shim/client/server.h"
#include "shim/space/pressure.h"
#include "shim/space/swap/swapped.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/process.h"

static pthread_mutex_t idleness_mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t used_at;
static bool waived, at_rest;
static uint64_t fence; /* after which all that was submitted has run, or 0 */

static struct failure last_obstacle;
static int64_t obstacle_until;
static _Atomic int64_t stuck_until;

static void note_use(void) {
    used_at = clock_now();
    waived = at_rest = false;
    fence = 0;
}

void idleness_note_work(void) {
    MUTEX_SCOPE(&idleness_mutex);
    note_use();
    gate_flags &= ~GATE_WATCHED;
}

/* Returns the fence to wait for, or 0. */
static uint64_t watch(void) {
    MUTEX_SCOPE(&idleness_mutex);
    const bool submitted = !(atomic_fetch_or(&gate_flags, GATE_WATCHED) & GATE_WATCHED);
    if (submitted || process.loading || process.uploads_in_flight || capture_any_open())
        note_use();
    else if (!fence)
        fence = fence_next();
    return at_rest ? 0 : fence;
}

void idleness_tick(void) {
    const uint64_t awaited = watch();
    if (awaited && !fence_has_passed(awaited) && fence_begin() == CUDA_SUCCESS)
        fence_await(clock_now() + CALL_RETRY_INTERVAL);
    MUTEX_SCOPE(&idleness_mutex);
    if (!awaited || fence != awaited)
        return;
    at_rest = fence_has_passed(awaited);
    if (!at_rest)
        used_at = clock_now();
}

void idleness_waive(void) {
    MUTEX_SCOPE(&idleness_mutex);
    if (!(atomic_fetch_or(&gate_flags, GATE_WATCHED) & GATE_WATCHED))
        note_use();
    waived = !process.loading;
}

struct idleness idleness_read(void) {
    MUTEX_SCOPE(&idleness_mutex);
    /* Nothing was submitted since the last tick or waiver. */
    const bool unbroken = gate_flags & GATE_WATCHED;
    const int64_t now = clock_now(), since = unbroken ? used_at : now;
    if (unbroken && waived)
        return (struct idleness){since, 0, false};
    /* However short the setting, it takes a tick to see that nothing runs. */
    const bool working = !unbroken || !at_rest;
    return (struct idleness){
        since, MAX(since + settings.swap_after, working ? now + WORKER_TICK : 0), working};
}

/* For when no keeper can tell: each replica on the GPU is taken for a user, until it has swapped
 * out. */
static uint8_t replicas_idle_by(struct gpu_id gpu, int64_t by) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    unsigned users = 1;
    EACH_ROW (seat, &ledger, &row)
        for (const struct ledger_gpu *on = row.gpus; on < row.gpus + row.gpu_count; on++) {
            if (seat == row_seat() || !digest_equal(row.model, model_own()->key) ||
                !gpu_id_equal(on->id, gpu) || !on->shared_bytes)
                continue;
            if (!row.notice.standing.swaps || row.notice.standing.ready_at > by)
                return 0;
            users += !row.notice.standing.asleep || notice_on(&row.notice, gpu).weight_bytes;
        }
    return (uint8_t)MIN(users, UINT8_MAX);
}

static void count_users(struct candidate *items, size_t count, int64_t by) {
    const struct idle_users_request request = {idleness_read().ready_at, by};
    int replicas = -1;
    for (const struct candidate *end = items + count; items < end;) {
        struct candidate *asked[MAX_ITEMS];
        uint64_t ids[MAX_ITEMS];
        uint8_t users[MAX_ITEMS];
        size_t shared = 0;
        for (; items < end && shared < MAX_ITEMS; items++)
            if (items->extent->state == EXTENT_SHARED) {
                asked[shared] = items;
                ids[shared++] = items->extent->reference.extent;
            }
        const bool answered = shared && request_idle_users(request, ids, shared, users);
        for (size_t i = 0; i < shared; i++) {
            const bool is_known = answered && !extent_is_orphan(asked[i]->extent);
            if (!is_known && replicas < 0)
                replicas = replicas_idle_by(asked[i]->allocation->device->id, by);
            asked[i]->users = is_known ? users[i] : (uint8_t)replicas;
        }
    }
}

static int rank_of(const struct candidate *candidate) {
    if (!extent_is_in_pool(candidate->allocation, candidate->extent))
        return 1;
    return candidate->users == 1 ? 0 : candidate->users ? 2 : 3;
}

static int by_rank_and_address(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    const CUdeviceptr first = page_address(a->allocation, a->extent->first);
    const CUdeviceptr second = page_address(b->allocation, b->extent->first);
    return rank_of(a) != rank_of(b) ? rank_of(a) - rank_of(b) : (first > second) - (first < second);
}

struct candidates candidates_list(const struct device *device, int64_t by) {
    struct candidates list = {0};
    size_t capacity = 0;
    if (!device_has_context(device))
        return list;
    for (struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next)
            if (next->device == device && extent_may_swap(next, extent) &&
                array_make_room(&list.items, list.count, &capacity, sizeof *list.items))
                list.items[list.count++] = (struct candidate){next, extent, 1};
    if (!list.count)
        return list;
    count_users(list.items, list.count, by);
    qsort(list.items, list.count, sizeof *list.items, by_rank_and_address);
    return list;
}

void candidates_free(const struct candidates *candidates) {
    free(candidates->items);
}

void notice_note_pause(bool has_paused) {
    static int64_t first_failure, last_failure;
    const int64_t now = clock_now();
    if (has_paused || now - last_failure > NOTICE_LIFE)
        first_failure = now;
    last_failure = has_paused ? 0 : now;
    stuck_until = now - first_failure >= CALL_PATIENCE ? now + SWAP_RETRY_INTERVAL : 0;
}

bool notice_is_stuck(void) {
    const int64_t now = clock_now();
    return now - fence_running_since() >= CALL_PATIENCE ||
           (now < stuck_until && idleness_read().working);
}

void notice_stamp(struct notice *notice) {
    struct standing *standing = &notice->standing;
    notice->written_at = clock_now();
    if (!settings.swaps)
        return;
    const struct idleness idleness = idleness_read();
    standing->swaps = true;
    standing->server = server_name();
    standing->working = idleness.working;
    standing->asleep = (gate_flags & GATE_ASLEEP) != 0;
    standing->stuck = notice_is_stuck();
    standing->used_at = idleness.used_at;
    standing->ready_at = idleness.ready_at;
    /* Its first turn begins with its first memory. */
    const struct stake all = notice_on(notice, (struct gpu_id){0});
    if (!standing->turn_began && (all.private_bytes || all.weight_bytes)) {
        standing->turn_began = notice->written_at;
        standing->turn_length = settings.swap_after;
        standing->queued_at = standing->queued_at ? standing->queued_at : notice->written_at;
    }
}

/* Offers what host memory can take, and sets `obstacle` if that is not all. */
static struct stake stake_of(const struct device *device, struct failure *obstacle) {
    struct stake stake = {.swapped_bytes = device->swapped_bytes};
    CANDIDATES_SCOPE(candidates, device, ANY_TIME);
    const struct candidate *const end = candidates.items + candidates.count;
    uint64_t wanted = 0;
    for (const struct candidate *next = candidates.items; next < end; next++) {
        stake.resident_bytes += extent_bytes(next->extent);
        wanted += next->users && !next->extent->backup ? extent_bytes(next->extent) : 0;
    }
    if (clock_now() < obstacle_until) {
        *obstacle = last_obstacle;
        return stake;
    }
    uint64_t room =
        wanted && host_memory_works(device, obstacle) ? host_memory_headroom(wanted, obstacle) : 0;
    for (const struct candidate *next = candidates.items; next < end; next++) {
        const uint64_t bytes = extent_bytes(next->extent), cost = next->extent->backup ? 0 : bytes;
        if (cost > room)
            break;
        if (!next->users)
            continue;
        room -= cost;
        const uint64_t share = howmany(bytes, next->users);
        *(extent_is_in_pool(next->allocation, next->extent) ? &stake.weight_bytes
                                                            : &stake.private_bytes) += share;
        stake.common_bytes += next->users > 1 ? share : 0;
    }
    return stake;
}

/* Returns whether its part of weights that others use too has changed. */
static bool write_stakes(struct stake *stakes, size_t gpu_count, const struct failure *obstacle) {
    ROW_SCOPE(row);
    const uint64_t common = notice_on(&row->notice, (struct gpu_id){0}).common_bytes;
    const struct device *device = devices;
    for (size_t i = 0; i < gpu_count; i++, device = device->next) {
        struct stake *stake = notice_stake(&row->notice, device->id);
        if (stake) {
            stakes[i].wanted_bytes = stake->wanted_bytes;
            *stake = stakes[i];
        }
    }
    snprintf(row->notice.obstacle, sizeof row->notice.obstacle, "%.255s", obstacle->text);
    notice_stamp(&row->notice);
    return common != notice_on(&row->notice, (struct gpu_id){0}).common_bytes;
}

void notice_update(void) {
    struct stake stakes[LEDGER_GPUS];
    struct failure obstacle = {""};
    size_t gpu_count = 0;
    if (!settings.swaps)
        return;
    for (const struct device *next = devices; next && gpu_count < LEDGER_GPUS; next = next->next)
        stakes[gpu_count++] = stake_of(next, &obstacle);
    if (write_stakes(stakes, gpu_count, &obstacle))
        neighbours_ring_all();
}

void notice_note_obstacle(const struct failure *failure) {
    last_obstacle = *failure;
    obstacle_until = clock_now() + SWAP_RETRY_INTERVAL;
}
