#include "shim/swap/sleep.h"

#include <inttypes.h>

#include "shim/arbiter/protocol.h"
#include "shim/base/log.h"
#include "shim/client/bid.h"
#include "shim/client/neighbours.h"
#include "shim/guard/trial.h"
#include "shim/space/readback.h"
#include "shim/space/swap/swapped.h"
#include "shim/swap/notice.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

int64_t sleep_rests_until;

/* The ranks of a server, which are processes on different GPUs, are on the card together or off it
 * together. rules/turns.h says why. */
static bool is_awake_rank(const struct roster *roster, size_t index) {
    return turn_is_rank(roster->parties, index) && !roster->parties.items[index].standing.asleep;
}

/* Orders the others to fall asleep too. */
static void ranks_order_pause(void) {
    ROSTER_SCOPE(roster, NULL);
    const struct order order = {.id = digest_unique_id(), .kind = ORDER_PAUSE};
    struct ledger_row row;
    for (size_t i = 0; i < roster.parties.count; i++)
        if (is_awake_rank(&roster, i) && roster_read(&roster, i, &row))
            ledger_post(&roster.ledger, roster.seats[i], &row, order);
}

static bool any_rank_is_awake(void) {
    ROSTER_SCOPE(roster, NULL);
    for (size_t i = 0; i < roster.parties.count; i++)
        if (is_awake_rank(&roster, i))
            return true;
    return false;
}

/* Whether they all have, within a drain's time. One that has not may be waiting for this rank in a
 * kernel. Lets go of the lock meanwhile. */
static bool ranks_await_pause(void) {
    UNLOCKED_SCOPE;
    for (const int64_t deadline = clock_now() + SHORTEST_DRAIN; any_rank_is_awake();
         clock_sleep(CALL_RETRY_INTERVAL))
        if (clock_now() >= deadline)
            return false;
    return true;
}

static bool idleness_allows_swap(void) {
    return idleness_read().ready_at <= clock_now();
}

/* A capture does not pass the gate. It counts itself and then looks at the flag. */
static bool fall_asleep(void) {
    DRAIN_SCOPE(drained);
    if (drained != CUDA_SUCCESS)
        return false;
    gate_flags |= GATE_ASLEEP;
    if (capture_any_open())
        gate_flags &= ~GATE_ASLEEP;
    return gate_flags & GATE_ASLEEP;
}

void sleep_if_idle(void) {
    if (gate_flags & GATE_ASLEEP || !idleness_allows_swap())
        return;
    if (fall_asleep())
        bid_lose_place();
    else
        idleness_note_work();
}

static bool pause_work(enum order_kind kind) {
    if (kind == ORDER_END_TURN)
        ranks_order_pause();
    const bool slept = gate_flags & GATE_ASLEEP;
    bool paused = slept || (drain_await_lull(clock_now() + SHORTEST_DRAIN) && fall_asleep());
    if (paused && kind != ORDER_MAKE_ROOM) {
        notice_update();
        paused = ranks_await_pause();
    }
    notice_note_pause(paused);
    if (paused)
        bid_lose_place();
    else if (!slept)
        gate_flags &= ~GATE_ASLEEP;
    notice_update();
    return paused;
}

/* An order that does not insist takes only what nobody is using, and stops at the next submission.
 */
static bool may_go_on(bool insists) {
    return !process.exiting && (insists || idleness_allows_swap());
}

static bool drain_and_judge(void) {
    DRAIN_SCOPE(drained);
    if (drained == CUDA_SUCCESS)
        trial_judge_pending();
    return drained == CUDA_SUCCESS;
}

/* Returns whether another step may give more. */
static bool step(struct swap *swap, uint64_t bytes, bool insists) {
    DEVICE_SCOPE(swap->device);
    /* A holder of the lock may have submitted work since the last step. */
    if (!(swap->moves.at_rest = drain_and_judge()))
        return false;
    trial_tidy();
    CANDIDATES_SCOPE(candidates, swap->device, insists ? ANY_TIME : clock_now());
    struct failure failure;
    bool well = true;
    for (const struct candidate *next = candidates.items;
         well && next < candidates.items + candidates.count && next->users &&
         swap->moved_bytes + swap->added_bytes < bytes && swap_has_place(swap) &&
         may_go_on(insists);
         next++)
        well = swap_add_out(swap, next->allocation, next->extent, &failure);
    const bool any = swap->moves.list;
    const CUresult result = swap_run(swap);
    if (result != CUDA_SUCCESS)
        well = driver_fail(&failure, "move it to host memory", result);
    if (!well) {
        log_warn("memory on GPU %d is not swapped out: %s", swap->device->ordinal, failure.text);
        notice_note_obstacle(&failure);
    }
    return well && any;
}

static void report(const struct swap *swap, int64_t duration) {
    const int ordinal = swap->device->ordinal;
    log_debug("swapped %s out of GPU %d", text_gib(swap->moved_bytes).text, ordinal);
    TRACE("swap_out",
          "\"gpu\":%d,\"size\":%" PRIu64 ",\"copied_bytes\":%" PRIu64 ",\"duration\":%" PRId64,
          ordinal, swap->moved_bytes, swap->moves.copied_bytes, duration * 1000);
    sleep_rests_until = clock_now() + turn_length(0, duration);
    ROW_SCOPE(row);
    row->swaps.outs++;
    row->swaps.out_time += duration;
}

static struct swap swap_out(struct device *device, uint64_t bytes, bool insists) {
    const int64_t start = clock_now();
    struct swap swap = swap_on(device);
    for (; swap.moved_bytes < bytes && may_go_on(insists) && step(&swap, bytes, insists);
         memory_lock_yield())
        notice_update();
    readback_free_buffer();
    if (swap.moved_bytes)
        report(&swap, clock_now() - start);
    return swap;
}

struct answer sleep_obey(const struct order *order) {
    struct answer answer = {.order = order->id};
    const bool insists = order_asks_for_room(order);
    if (order->kind == ORDER_SLEEP)
        idleness_waive();
    if (!insists)
        sleep_if_idle();
    if (insists ? !pause_work(order->kind) : !(gate_flags & GATE_ASLEEP))
        return answer;
    for (struct device *device = devices; device; device = device->next)
        if (gpu_id_selects(order->gpu, device->id)) {
            const struct swap swap = swap_out(device, insists ? order->bytes : UINT64_MAX, insists);
            answer.given_bytes += swap.moved_bytes;
            answer.still_used_bytes += swap.still_used_bytes;
        }
    return answer;
}

void sleep_give_back(struct device *device, uint64_t bytes) {
    swap_out(device, bytes, true);
}
