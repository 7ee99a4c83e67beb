#include "shim/settle/move_back.h"

#include "shim/client/neighbours.h"
#include "shim/guard/trial.h"
#include "shim/settle/rest.h"
#include "shim/space/move.h"
#include "shim/sync/gate.h"
#include "shim/sync/process.h"

/* Weights that no settle has seen may be in the pool, and then need no room at all. */
static bool may_move(const struct allocation *allocation) {
    return allocation->life == ALLOCATION_LIVE && allocation->device->host_bytes &&
           !trial_is_pending(allocation) &&
           (!allocation_holds_weights(allocation) || allocation->settle.state < STATE_POSTPONED) &&
           !(allocation->overdrawn && process.activity.wants_finish);
}

/* A process that sleeps takes nobody's place. */
static bool can_get_room(const struct device *device, uint64_t bytes) {
    const uint64_t offered =
        gate_flags & GATE_ASLEEP ? 0 : neighbours_offer(device->id, clock_now());
    return device_has_room(device, excess(bytes, offered));
}

/* An overdrawn allocation has left memory free on purpose, so it waits for room for everything. */
static const struct extent *movable_extent(const struct allocation *allocation) {
    const struct device *device = allocation->device;
    for (const struct extent *extent = extent_from(allocation, 0, allocation->page_count); extent;
         extent = extent_from(allocation, extent->end, allocation->page_count))
        if (extent->stands_in_on && !extent->swapped &&
            !extent_has_excluded_page(allocation, extent))
            return can_get_room(device,
                                allocation->overdrawn ? device->host_bytes : extent_bytes(extent))
                       ? extent
                       : NULL;
    return NULL;
}

static bool apply_at_rest(struct moves *moves) {
    struct allocation *allocation = moves->list->pages.allocation;
    REST_SCOPE(rested, CALL_PATIENCE / 2);
    if (rested != CUDA_SUCCESS || !move_is_current(moves->list) || !may_move(allocation) ||
        moves_apply(moves) != CUDA_SUCCESS)
        return false;
    /* So that the weights in it are committed. */
    allocation_note_settle(allocation, SETTLE_STALLS);
    return true;
}

bool move_back_one(void) {
    struct allocation *allocation = arena.allocations;
    const struct extent *extent = NULL;
    while (allocation && !(may_move(allocation) && (extent = movable_extent(allocation))))
        allocation = allocation->next;
    if (!allocation)
        return false;
    const struct device *device = allocation->device;
    struct moves moves = {0};
    const bool moved =
        !moves_add_copy(&moves, (struct pages){allocation, extent->first, extent->end},
                        terms_until(clock_now())) &&
        apply_at_rest(&moves);
    moves_finish(&moves);
    if (moved && !device->host_bytes)
        log_info("GPU %d has room again, and nothing is left in host memory", device->ordinal);
    return moved;
}
