#include "shim/swap/fetch.h"

#include "shim/guard/trial.h"
#include "shim/space/pressure.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

uint64_t fetch_room(const struct device *device) {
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
    uint64_t room; /* that there is for those that stand in */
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

struct absent fetch_count(const struct device *device, bool swapped) {
    struct absent absent = {0};
    if (!(swapped ? device->swapped_bytes : device->host_bytes) || !device_has_context(device))
        return absent;
    const struct choice choice = {
        device, swapped, swapped ? 0 : fetch_room(device) + neighbours_yieldable(device->id)};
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
static CUresult gather(struct swap *swap, struct choice choice, CUdeviceptr *from,
                       bool from_pool_only) {
    for (struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next) {
            if (!may_return(next, extent, choice) || page_address(next, extent->first) < *from)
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

static CUresult step(struct swap *swap, struct choice choice, CUdeviceptr *from,
                     bool from_pool_only) {
    DEVICE_SCOPE(swap->device);
    /* While the process sleeps, a submission waits for this wake as it would at a closed gate. */
    swap->moves.at_rest = gate_flags & GATE_ASLEEP && drain_once();
    const CUresult gathered = gather(swap, choice, from, from_pool_only);
    const CUresult result = swap_run(swap);
    return result == CUDA_SUCCESS ? gathered : result;
}

static CUresult fetch(struct swap *swap, struct choice choice, bool from_pool_only) {
    CUresult result = CUDA_SUCCESS;
    for (CUdeviceptr from = arena.base; from && result == CUDA_SUCCESS; memory_lock_yield())
        result =
            process.exiting ? CUDA_ERROR_DEINITIALIZED : step(swap, choice, &from, from_pool_only);
    return result;
}

static struct choice choose(const struct device *device) {
    return (struct choice){device, fetch_count(device, true).bytes, fetch_room(device)};
}

void fetch_from_pool(struct swap *swap) {
    fetch(swap, (struct choice){swap->device, .swapped = true}, true);
}

CUresult fetch_into_free(struct swap *swap) {
    return fetch(swap, choose(swap->device), false);
}

CUresult fetch_into_room(struct swap *swap) {
    struct device *device = swap->device;
    const struct choice choice = choose(device);
    struct pressure pressure = {0};
    uint64_t moved = swap->moved_bytes;
    CUresult result = CUDA_SUCCESS;
    while ((result = fetch(swap, choice, false)) == CUDA_ERROR_OUT_OF_MEMORY) {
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
