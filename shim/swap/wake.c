#include "shim/swap/wake.h"

#include <inttypes.h>

#include "shim/arbiter/model.h"
#include "shim/arbiter/protocol.h"
#include "shim/base/log.h"
#include "shim/client/neighbours.h"
#include "shim/guard/trial.h"
#include "shim/space/offers.h"
#include "shim/space/pressure.h"
#include "shim/space/release.h"
#include "shim/space/swap/swapped.h"
#include "shim/swap/notice.h"
#include "shim/swap/sleep.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

static bool is_asleep(void) {
    return gate_flags & GATE_ASLEEP;
}

/* Free, or idle in the pool. */
static uint64_t fetch_room(const struct device *device) {
    return device_free_bytes(device) + request_usage(device->id).idle_bytes;
}

/* Weights that no settle has seen may be in the pool, and then need no room at all. An overdrawn
 * allocation has left memory free on purpose, so it waits until there is room for everything. */
static bool has_waited_enough(const struct allocation *allocation, uint64_t room) {
    return !trial_is_pending(allocation) &&
           (!allocation_holds_weights(allocation) || allocation->settle.state < STATE_POSTPONED) &&
           (!allocation->overdrawn ||
            (!process.activity.wants_finish && room >= allocation->device->host_bytes));
}

/* Which extents are meant. */
struct choice {
    const struct device *device;
    bool swapped;
    uint64_t room;       /* that there is for those that stand in */
    bool from_pool_only; /* what the pool has on the GPU needs no room */
};

/* What is pinned and swapped was not handed out, since that needs all of it on the GPU. But once
 * sharing has stopped, calls that we do not see may use it. */
static bool may_return(const struct allocation *allocation, const struct extent *extent,
                       struct choice choice) {
    return extent->stands_in_on == choice.device && extent->swapped == choice.swapped &&
           allocation->life == ALLOCATION_LIVE && !extent_has_excluded_page(allocation, extent) &&
           (extent->swapped ? !allocation->pinned || process.sharing
                            : has_waited_enough(allocation, choice.room));
}

/* Of the extents that may come back now, and are `swapped` or else stand in. */
struct absent {
    uint64_t bytes, first_bytes;
};

static struct absent fetch_count(const struct device *device, bool swapped) {
    struct absent absent = {0};
    if (!(swapped ? device->swapped_bytes : device->host_bytes) || !device_has_context(device))
        return absent;
    const uint64_t room = swapped ? 0 : fetch_room(device) + neighbours_yieldable(device->id);
    const struct choice choice = {device, swapped, .room = room};
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next)
            if (may_return(next, extent, choice)) {
                absent.first_bytes = absent.bytes ? absent.first_bytes : extent_bytes(extent);
                absent.bytes += extent_bytes(extent);
            }
    return absent;
}

/* Adds extents from this address on, until `swap` is full or one fails. Leaves the address at the
 * first that it did not add, or at 0 after the last. */
static CUresult gather(struct swap *swap, struct choice choice, CUdeviceptr *from) {
    for (struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next) {
            if (!may_return(next, extent, choice) || page_address(next, extent->first) < *from)
                continue;
            *from = page_address(next, extent->first);
            if (!swap_has_place(swap))
                return CUDA_SUCCESS;
            const CUresult result = swap_add_in(swap, next, extent, choice.from_pool_only);
            if (result != CUDA_SUCCESS && !choice.from_pool_only)
                return result;
        }
    *from = 0;
    return CUDA_SUCCESS;
}

static CUresult fetch_some(struct swap *swap, struct choice choice, CUdeviceptr *from) {
    DEVICE_SCOPE(swap->device);
    /* While the process sleeps, a submission waits for this wake as it would at a closed gate. */
    swap->moves.at_rest = is_asleep() && drain_once();
    const CUresult gathered = gather(swap, choice, from);
    const CUresult result = swap_run(swap);
    return result == CUDA_SUCCESS ? gathered : result;
}

/* Until free memory runs out. It knows nothing of turns, and lets others have the lock between
 * steps. */
static CUresult fetch(struct swap *swap, struct choice choice) {
    CUresult result = CUDA_SUCCESS;
    for (CUdeviceptr from = arena.base; from && result == CUDA_SUCCESS; memory_lock_yield())
        result = process.exiting ? CUDA_ERROR_DEINITIALIZED : fetch_some(swap, choice, &from);
    return result;
}

/* The same, and it evicts idle extents. */
static CUresult fetch_into_room(struct swap *swap, struct choice choice) {
    struct device *device = swap->device;
    struct pressure pressure = {0};
    uint64_t moved = swap->moved_bytes;
    CUresult result = CUDA_SUCCESS;
    while ((result = fetch(swap, choice)) == CUDA_ERROR_OUT_OF_MEMORY) {
        if (swap->moved_bytes > moved)
            pressure = (struct pressure){0};
        moved = swap->moved_bytes;
        const uint64_t left = choice.swapped ? device->swapped_bytes : device->host_bytes;
        const uint64_t bytes = MIN(left, MAX(fetch_room(device), device_free_bytes(device) + 1));
        if (!pressure_relieve(&pressure, device, bytes, 0))
            break;
    }
    device->awaited_bytes = 0;
    return result;
}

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

/* For what may come without a turn. */
static bool has_patience(void) {
    return is_asleep() && !stranded && clock_now() - wake.bid.since < CALL_PATIENCE;
}

enum outcome {
    WAKE_WAITS,
    WAKE_IS_DONE,
    WAKE_IS_REFUSED
};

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

static uint64_t swapped_weights(const struct device *device) {
    uint64_t bytes = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next)
            if (extent->swapped && next->device == device && extent_is_in_pool(next, extent))
                bytes += extent_bytes(extent);
    return bytes;
}

/* That takes weights out of the pool, and the replica acts as the writer until they are back. */
static bool replica_has_trial(const struct device *device) {
    return !device->election.writer[WRITER_OF_MODEL].mapping &&
           election_has_writer(&device->election) && neighbours_on(NULL, model_own()->key).serves;
}

/* Begins one if it can. */
static bool merge_is_under_way(const struct device *device) {
    const bool on_trial = replica_has_trial(device);
    const uint64_t in_pool = request_usage(device->id).own_model_bytes;
    return (on_trial && in_pool < swapped_weights(device)) || (in_pool && swap_merge(device));
}

/* Nobody is swapped out for a second copy of weights that a replica is about to share. */
static bool awaits_merge(const struct wants *wants) {
    bool awaits = false;
    for (const struct want *want = wants->items; want < wants->items + wants->count; want++) {
        const struct device *device = device_find(want->ordinal);
        if (!merge_is_under_way(device))
            continue;
        wake.gpus[want->ordinal].in_pool = 0; /* what is sealed now is worth another look */
        awaits |= want->room < device->swapped_bytes;
    }
    return awaits && has_patience();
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
            fetch(&swap, (struct choice){swap.device, .swapped = true, .from_pool_only = true});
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
        const struct absent swapped = fetch_count(swap.device, true);
        if (!has_room && want->room < swapped.first_bytes)
            continue;
        const int64_t start = clock_now();
        /* What is swapped out, or if there is none what stands in. */
        const struct choice choice = {swap.device, swapped.bytes, .room = fetch_room(swap.device)};
        result = has_room ? fetch_into_room(&swap, choice) : fetch(&swap, choice);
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
    return has_patience() && pressure_may_pass(&wake.pressure, device_find(want->ordinal));
}

static enum outcome advance(void) {
    const bool is_whole = device_first_swapped() || is_asleep();
    struct wants wants = is_whole ? swapped_wants() : stand_in_wants();
    wake.had_stand_ins |= !is_whole;
    if (is_asleep() && wants.count && !bid_preview(&wake.bid, &wants).is_behind &&
        awaits_merge(&wants))
        return WAKE_WAITS;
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

/* Whether this rank may go on. Rings the others that have yet to notice its wait. */
static bool ranks_are_back(void) {
    ROSTER_SCOPE(roster, NULL);
    for (size_t i = 0; i < roster.parties.count; i++) {
        const struct standing *standing = &roster.parties.items[i].standing;
        if (turn_is_rank(roster.parties, i) && standing->asleep && !standing->waiting_since)
            ledger_ring(&roster.ledger, roster.seats[i]);
    }
    return turn_ranks_are_back(roster.parties);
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
                         clock_now() >= sleep_rests_until;
    const enum outcome outcome = may_try ? advance() : WAKE_IS_REFUSED;
    if (outcome == WAKE_WAITS)
        return clock_now() + POLL_INTERVAL;
    finish(outcome);
    return FOREVER;
}

/* Whether another rank waits for a turn, so that this one has to wake as well. */
static bool ranks_are_waking(void) {
    ROSTER_SCOPE(roster, NULL);
    return turn_rank_waits(roster.parties);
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
