#include "shim/swap/wake.h"

#include <inttypes.h>

#include "shim/base/text.h"
#include "shim/client/neighbours.h"
#include "shim/guard/trial.h"
#include "shim/space/offers.h"
#include "shim/space/pressure.h"
#include "shim/space/release.h"
#include "shim/space/swap/swapped.h"
#include "shim/swap/idleness.h"
#include "shim/swap/notice.h"
#include "shim/sync/drain.h"
#include "shim/sync/fence.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

static uint64_t bytes_off_card(const struct device *device) {
    return device->swapped_bytes + device->host_bytes;
}

static uint64_t room_by(const struct device *device, int64_t time) {
    return device_free_bytes(device) + request_usage(device->id).idle_bytes +
           neighbours_offer(device->id, time);
}

/* Weights that no settle has seen may be in the pool, and then need no room at all. An overdrawn
 * allocation has left memory free on purpose, so it waits until there is room for everything. */
static bool has_waited_enough(const struct allocation *allocation) {
    const struct device *device = allocation->device;
    return !trial_is_pending(allocation) &&
           (!allocation_holds_weights(allocation) || allocation->settle.state < STATE_POSTPONED) &&
           (!allocation->overdrawn ||
            (!process.activity.wants_finish && room_by(device, clock_now()) >= device->host_bytes));
}

/* What is pinned and swapped was not handed out, since that needs all of it on the GPU. But once
 * sharing has stopped, calls that we do not see may use it. */
static bool may_return(const struct allocation *allocation, const struct extent *extent) {
    return extent->stands_in_on && allocation->life == ALLOCATION_LIVE &&
           !extent_has_excluded_page(allocation, extent) &&
           (extent->swapped ? !allocation->pinned || process.sharing
                            : has_waited_enough(allocation));
}

/* The size of the first extent that may return, or 0. */
static uint64_t next_bytes(const struct device *device) {
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next)
            if (next->device == device && may_return(next, extent))
                return extent_bytes(extent);
    return 0;
}

/* Adds extents from this address on, until `swap` is full or one fails. Leaves the address at the
 * first that it did not add, or at 0 after the last. */
static CUresult gather(struct swap *swap, CUdeviceptr *from, bool from_pool_only) {
    for (struct allocation *next = arena.allocations; next; next = next->next)
        for (struct extent *extent = extent_from(next, 0, next->page_count);
             extent && next->device == swap->device;
             extent = extent_from(next, extent->end, next->page_count)) {
            if (!may_return(next, extent) || page_address(next, extent->first) < *from)
                continue;
            *from = page_address(next, extent->first);
            if (!swap_has_place(swap))
                return CUDA_SUCCESS;
            const CUresult result = swap_add_in(swap, next, extent, from_pool_only);
            if (result != CUDA_SUCCESS && !from_pool_only)
                return result;
        }
    *from = 0;
    return CUDA_SUCCESS;
}

static CUresult step(struct swap *swap, CUdeviceptr *from, bool from_pool_only) {
    DEVICE_SCOPE(swap->device);
    /* While the process sleeps, a submission waits for this wake as it would at a closed gate. */
    swap->moves.at_rest = gate_flags & GATE_ASLEEP && drain_once();
    const CUresult gathered = gather(swap, from, from_pool_only);
    const CUresult result = swap_run(swap, NULL);
    return result == CUDA_SUCCESS ? gathered : result;
}

static CUresult bring_back(struct swap *swap, bool from_pool_only) {
    CUresult result = CUDA_SUCCESS;
    for (CUdeviceptr from = arena.base; from && result == CUDA_SUCCESS; memory_lock_yield())
        result = process.exiting ? CUDA_ERROR_DEINITIALIZED : step(swap, &from, from_pool_only);
    return result;
}

/* Returns whether it is time to go on, with the turn if that could be had. */
static bool try_for_turn(struct device *device, enum urgency urgency, int64_t deadline) {
    const bool late = clock_now() >= deadline;
    if (!election_take_wake_turn(&device->election))
        return late && urgency != WAKE_IF_ROOM;
    if (late || urgency != WAKE_PATIENTLY ||
        room_by(device, clock_now()) >= device->swapped_bytes ||
        room_by(device, deadline) < device->swapped_bytes)
        return true;
    election_end_wake_turn(&device->election);
    return false;
}

static bool make_room(struct pressure *pressure, struct device *device, int64_t deadline) {
    const uint64_t bytes = MIN(bytes_off_card(device), room_by(device, clock_now()));
    pressure->may_unlock = true;
    /* Where that is free already, memory that is on its way back may still bring the rest. */
    return pressure_relieve(pressure, device,
                            bytes > device_free_bytes(device) ? bytes : bytes_off_card(device),
                            MIN(deadline, clock_now() + DEATH_LAG));
}

static void fill_room(struct swap *swap, enum urgency urgency, int64_t deadline) {
    struct pressure pressure = {0};
    CUresult result = CUDA_SUCCESS;
    uint64_t moved = swap->moved_bytes;
    while ((result = bring_back(swap, false)) != CUDA_SUCCESS) {
        if (result == RESULT_BUSY && fence_is_possible() &&
            drain_is_worth_waiting(deadline, false)) {
            drain_await_lull(deadline);
            continue;
        }
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            break;
        if (swap->moved_bytes > moved)
            pressure = (struct pressure){0};
        moved = swap->moved_bytes;
        if (!make_room(&pressure, swap->device, urgency == WAKE_PATIENTLY ? deadline : 0))
            return;
    }
    if (result != CUDA_SUCCESS && result != RESULT_BUSY)
        log_debug("cannot bring memory back to GPU %d: %s", swap->device->ordinal,
                  driver_error_name(result));
}

static void report(const struct swap *swap, int64_t start) {
    const struct device *device = swap->device;
    log_debug("swapped %s into GPU %d", text_gib(swap->moved_bytes).text, device->ordinal);
    TRACE("swap_in",
          "\"gpu\":%d,\"size\":%" PRIu64 ",\"copied_bytes\":%" PRIu64 ",\"left_bytes\":%" PRIu64
          ",\"duration\":%" PRId64,
          device->ordinal, swap->moved_bytes, swap->moves.copied_bytes, device->swapped_bytes,
          (clock_now() - start) * 1000);
}

/* A serving process is held up only for a wake that can get somewhere. */
static bool is_worth_a_pause(const struct device *device) {
    const uint64_t bytes = next_bytes(device);
    const uint64_t in_pool = device->swapped_bytes ? request_usage(device->id).own_model_bytes : 0;
    return bytes && room_by(device, clock_now()) + in_pool >= bytes && !drain_backs_off() &&
           drain_await_lull(clock_now() + WORKER_TICK);
}

void wake_on(struct device *device, enum urgency urgency, int64_t deadline) {
    const int64_t start = clock_now();
    if (process.exiting || !fence_is_possible() || !device_has_context(device) ||
        (urgency == WAKE_IF_ROOM && !is_worth_a_pause(device)))
        return;
    /* Nobody may wait for this process to give up memory, or take it for a stopped one. */
    if (urgency != WAKE_IF_ROOM) {
        idleness_note_work();
        notice_renew();
    }
    /* What the program freed in its sleep needs no room. */
    if (release_pending_bytes(device) && gate_flags & GATE_ASLEEP && drain_once())
        release_reap();
    struct swap swap = swap_on(device);
    const bool ran_from_host = !(gate_flags & GATE_ASLEEP);
    /* What a replica has kept in the pool needs no room. */
    if (device_free_bytes(device) < device->swapped_bytes)
        bring_back(&swap, true);
    while (wake_is_due(device) && !try_for_turn(device, urgency, deadline)) {
        if (urgency == WAKE_IF_ROOM)
            return;
        UNLOCKED_SCOPE;
        notice_renew();
        clock_sleep(POLL_INTERVAL);
    }
    fill_room(&swap, urgency, deadline);
    offers_update();
    if (!device_first_swapped() && process.has_shared && !process.loading)
        request_ready();
    /* So that the next in turn sees who has the memory now, and until when. */
    if (urgency != WAKE_IF_ROOM)
        idleness_note_work();
    if (settings.swaps)
        notice_update();
    election_end_wake_turn(&device->election);
    if (swap.moved_bytes)
        report(&swap, start);
    if (swap.moved_bytes && ran_from_host && !wake_is_due(device))
        log_info("GPU %d has room again, and nothing is left in host memory", device->ordinal);
}
