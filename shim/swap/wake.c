#include "shim/swap/wake.h"

#include <inttypes.h>

#include "shim/arbiter/gpu_id.h"
#include "shim/base/log.h"
#include "shim/client/row.h"
#include "shim/space/offers.h"
#include "shim/space/pressure.h"
#include "shim/space/release.h"
#include "shim/swap/fetch.h"
#include "shim/swap/idleness.h"
#include "shim/swap/notice.h"
#include "shim/swap/ranks.h"
#include "shim/swap/sleep.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

/* The wake that is under way, or zeros. */
static struct wake {
    bool for_work, by_order, had_stand_ins;
    struct gpu_id only;
    struct bid bid;
    struct pressure pressure;
    struct progress {
        uint64_t moved_bytes, copied_bytes;
        uint64_t taken_bytes; /* the part of those that did not come from the pool */
        int64_t duration;
        bool looked_in_pool;
        uint64_t in_pool;    /* of its model, at that look */
        uint64_t too_little; /* room in which the driver could not make the rest */
    } gpus[MAX_DEVICES];
} wake;

/* It has said that it runs from host memory, and has not been back since. */
static bool stranded;

enum outcome {
    WAKE_WAITS,
    WAKE_IS_DONE,
    WAKE_IS_REFUSED
};

static bool is_asleep(void) {
    return gate_flags & GATE_ASLEEP;
}

static void note_moves(const struct swap *swap, int64_t start, bool took_room) {
    struct progress *progress = &wake.gpus[swap->device->ordinal];
    progress->moved_bytes += swap->moved_bytes;
    progress->copied_bytes += swap->moves.copied_bytes;
    progress->taken_bytes += took_room ? swap->moves.copied_bytes : 0;
    progress->duration += swap->moved_bytes ? clock_now() - start : 0;
    if (swap->moved_bytes)
        notice_update();
}

static void add_want(struct wants *wants, const struct device *device, uint64_t bytes) {
    if (bytes && wants->count < LEDGER_GPUS)
        wants->items[wants->count++] =
            (struct want){device->id, device->ordinal, bytes, fetch_room(device)};
}

/* Until it has looked, the weights of its model in the pool are taken for its own. */
static struct wants swapped_wants(void) {
    struct wants wants = {0};
    for (const struct device *device = devices; device; device = device->next) {
        const struct progress *progress = &wake.gpus[device->ordinal];
        const uint64_t bytes =
            gpu_id_selects(wake.only, device->id) ? fetch_count(device, true).bytes : 0;
        const uint64_t in_pool =
            bytes && !progress->looked_in_pool ? request_usage(device->id).own_model_bytes : 0;
        if (bytes)
            add_want(&wants, device, MAX(excess(bytes, in_pool), progress->too_little + 1));
    }
    return wants;
}

/* All that neighbours would give if that can come, or else what there is room for. */
static struct wants stand_in_wants(void) {
    struct wants wants = {0};
    for (const struct device *device = devices; device && !wants.count; device = device->next) {
        const struct absent absent = fetch_count(device, false);
        if (!absent.bytes)
            continue;
        const uint64_t room = fetch_room(device);
        add_want(&wants, device, MIN(absent.bytes, room + neighbours_yieldable(device->id)));
        if (wants.count && bid_preview(&wake.bid, &wants).step == TURN_NEVER)
            wants.items->bytes = MIN(absent.bytes, room);
        wants.count = wants.items->bytes >= absent.first_bytes;
    }
    return wants;
}

/* What a replica has on the card needs no turn, unless one that is ahead waits for it to go. */
static bool attach_from_pool(const struct wants *wants) {
    bool has_looked = false;
    for (const struct want *want = wants->items; want < wants->items + wants->count; want++) {
        struct swap swap = swap_on(device_find(want->ordinal));
        struct progress *progress = &wake.gpus[want->ordinal];
        const uint64_t in_pool = request_usage(want->gpu).own_model_bytes;
        if ((progress->looked_in_pool && in_pool <= progress->in_pool) ||
            bid_preview(&wake.bid, wants).is_behind)
            continue;
        const int64_t start = clock_now();
        if (want->room < swap.device->swapped_bytes)
            fetch_from_pool(&swap);
        note_moves(&swap, start, false);
        progress->looked_in_pool = has_looked = true;
        progress->in_pool = request_usage(want->gpu).own_model_bytes;
    }
    return has_looked;
}

static CUresult fill(const struct wants *wants, bool has_room) {
    CUresult result = CUDA_SUCCESS;
    for (const struct want *want = wants->items; want < wants->items + wants->count; want++) {
        struct swap swap = swap_on(device_find(want->ordinal));
        if (!has_room && want->room < fetch_count(swap.device, true).first_bytes)
            continue;
        const int64_t start = clock_now();
        result = has_room ? fetch_into_room(&swap) : fetch_into_free(&swap);
        note_moves(&swap, start, true);
        wake.gpus[want->ordinal].too_little =
            has_room && result == CUDA_ERROR_OUT_OF_MEMORY ? fetch_room(swap.device) : 0;
        if (has_room && result != CUDA_SUCCESS)
            break;
    }
    if (result != CUDA_SUCCESS && result != RESULT_BUSY && result != CUDA_ERROR_OUT_OF_MEMORY)
        log_debug("cannot bring memory back to the GPU: %s", driver_error_name(result));
    return result;
}

static bool room_may_come(const struct wants *wants) {
    const struct want *want = wants->items;
    while (want + 1 < wants->items + wants->count && want->room >= want->bytes)
        want++;
    return is_asleep() && !stranded && clock_now() - wake.bid.since < CALL_PATIENCE &&
           pressure_may_pass(&wake.pressure, device_find(want->ordinal));
}

static enum outcome advance(void) {
    const bool is_whole = device_first_swapped() || is_asleep();
    struct wants wants = is_whole ? swapped_wants() : stand_in_wants();
    wake.had_stand_ins |= !is_whole;
    if (is_whole && attach_from_pool(&wants))
        wants = swapped_wants();
    if (!wants.count && !wake.bid.since)
        return WAKE_IS_DONE;
    const enum turn_step step = bid_press(&wake.bid, &wants);
    if (step == TURN_NEVER)
        return wants.count && room_may_come(&wants) ? WAKE_WAITS : WAKE_IS_REFUSED;
    /* The bus carries both ways at once, so a sleeper fills the room as it comes. */
    if (step == TURN_ASK && is_asleep() && wake.bid.holder_yields)
        fill(&wants, false);
    if (step != TURN_GO ||
        (wants.count && !is_asleep() && !drain_await_lull(clock_now() + WORKER_TICK)))
        return WAKE_WAITS;
    const CUresult result = fill(&wants, true);
    if (result == CUDA_SUCCESS)
        return WAKE_IS_DONE;
    const bool may_pass = result == RESULT_BUSY
                              ? drain_is_worth_waiting(wake.bid.since + CALL_PATIENCE, true)
                              : result == CUDA_ERROR_OUT_OF_MEMORY && is_whole;
    return may_pass ? WAKE_WAITS : WAKE_IS_REFUSED;
}

static void report(const struct device *device, const struct progress *progress) {
    log_debug("swapped %s into GPU %d", text_gib(progress->moved_bytes).text, device->ordinal);
    TRACE("swap_in",
          "\"gpu\":%d,\"size\":%" PRIu64 ",\"copied_bytes\":%" PRIu64 ",\"left_bytes\":%" PRIu64
          ",\"duration\":%" PRId64,
          device->ordinal, progress->moved_bytes, progress->copied_bytes, device->swapped_bytes,
          progress->duration * 1000);
    if (!is_asleep() && (stranded || wake.had_stand_ins) && !device->swapped_bytes &&
        !device->host_bytes)
        log_info("GPU %d has room again, and nothing is left in host memory", device->ordinal);
    ROW_SCOPE(row);
    row->swaps.ins++;
    row->swaps.in_time += progress->duration;
}

static void say_if_stranded(void) {
    const struct device *device = device_first_swapped();
    if (device && !stranded && !process.exiting)
        log_warn("%s could not come back to GPU %d, so this process runs from host memory, which "
                 "is slow; it moves back when there is room",
                 text_gib(device->swapped_bytes).text, device->ordinal);
    stranded = device;
}

static void finish(enum outcome outcome) {
    bool has_moved = false;
    for (struct device *device = devices; device; device = device->next) {
        const struct progress *progress = &wake.gpus[device->ordinal];
        has_moved |= progress->moved_bytes > 0;
        if (progress->moved_bytes)
            report(device, progress);
        if (outcome == WAKE_IS_REFUSED && is_asleep() && progress->taken_bytes)
            sleep_give_back(device, progress->taken_bytes);
    }
    if (has_moved)
        offers_update();
    if (has_moved && !device_first_swapped() && process.has_shared && !process.loading)
        request_ready();
    stranded &= device_first_swapped() != NULL;
    const bool goes_on =
        is_asleep() && (wake.for_work || (wake.by_order && !device_first_swapped()));
    if (goes_on) {
        say_if_stranded();
        idleness_note_work();
        gate_flags &= ~GATE_ASLEEP;
    }
    /* Before the bid ends, so that the next in the queue finds a holder in its place. */
    if (wake.bid.since)
        notice_update();
    bid_end(&wake.bid, goes_on || has_moved);
    wake = (struct wake){0};
}

static int64_t wake_sleeper(void) {
    if (!wake.bid.since) {
        bid_open(&wake.bid);
        /* What the program freed in its sleep needs no room. */
        if (drain_once())
            release_reap();
        notice_update();
    }
    const bool has_company = ranks_are_back();
    const enum outcome outcome = process.exiting ? WAKE_IS_REFUSED : advance();
    if (outcome == WAKE_WAITS ||
        (outcome == WAKE_IS_DONE && !has_company && !bid_is_overdue(&wake.bid)))
        return clock_now() + bid_pause(&wake.bid);
    finish(outcome);
    return FOREVER;
}

int64_t wake_for_work(void) {
    wake.for_work = true;
    wake.only = (struct gpu_id){0};
    return wake_sleeper();
}

void wake_by_order(struct gpu_id gpu) {
    wake.by_order = is_asleep();
    if (wake.by_order && !wake.for_work)
        wake.only = gpu;
}

/* A process that runs is held up only while that can get somewhere. */
static int64_t move_back(void) {
    const bool may_try = !notice_is_stuck() && !drain_backs_off() && !process.exiting &&
                         clock_now() >= sleep_rests_until();
    const enum outcome outcome = may_try ? advance() : WAKE_IS_REFUSED;
    if (outcome == WAKE_WAITS)
        return clock_now() + POLL_INTERVAL;
    finish(outcome);
    return FOREVER;
}

int64_t wake_tend(void) {
    if (!is_asleep())
        return move_back();
    if (!wake.for_work && !wake.by_order && ranks_are_waking())
        wake.for_work = true;
    if (wake.for_work || wake.by_order)
        return wake_sleeper();
    /* It may have been moving back when it fell asleep. */
    finish(WAKE_IS_DONE);
    return FOREVER;
}
