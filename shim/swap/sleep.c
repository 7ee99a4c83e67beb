#include "shim/swap/sleep.h"

#include <inttypes.h>

#include "shim/base/text.h"
#include "shim/space/readback.h"
#include "shim/space/swap/swapped.h"
#include "shim/swap/candidates.h"
#include "shim/swap/idleness.h"
#include "shim/swap/notice.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

/* The gate is closed, so a submission has either been seen, or will find the flag. */
static bool fall_asleep(void) {
    if (!idleness_is_unbroken())
        return false;
    gate_flags |= GATE_ASLEEP;
    return true;
}

/* Returns whether another step may give more. */
static bool step(struct swap *swap, uint64_t bytes) {
    DEVICE_SCOPE(swap->device);
    CANDIDATES_SCOPE(candidates, swap->device, clock_now());
    struct failure failure;
    bool well = true;
    for (const struct candidate *next = candidates.items;
         well && next < candidates.items + candidates.count && next->users &&
         swap->moved_bytes + swap->added_bytes < bytes && swap_has_place(swap) &&
         idleness_is_unbroken();
         next++, notice_renew())
        well = swap_add_out(swap, next->allocation, next->extent, &failure);
    const bool any = swap->moves.list;
    const CUresult result = swap_run(swap, fall_asleep);
    if (result == RESULT_BUSY)
        idleness_note_work();
    else if (result != CUDA_SUCCESS)
        well = driver_fail(&failure, "move it to host memory", result);
    if (!well) {
        log_warn("memory on GPU %d is not swapped out: %s", swap->device->ordinal, failure.text);
        notice_note_obstacle(&failure);
    }
    return well && any && result == CUDA_SUCCESS;
}

struct given sleep_on(struct device *device, uint64_t bytes) {
    const int64_t start = clock_now();
    struct swap swap = swap_on(device);
    while (swap.moved_bytes < bytes && idleness_allows_swap() && !process.exiting &&
           step(&swap, bytes))
        memory_lock_yield();
    readback_free_buffer();
    if (swap.moved_bytes) {
        log_debug("swapped %s out of GPU %d", text_gib(swap.moved_bytes).text, device->ordinal);
        TRACE("swap_out",
              "\"gpu\":%d,\"size\":%" PRIu64 ",\"copied_bytes\":%" PRIu64 ",\"duration\":%" PRId64,
              device->ordinal, swap.moved_bytes, swap.moves.copied_bytes,
              (clock_now() - start) * 1000);
    }
    return (struct given){swap.moved_bytes, swap.still_used_bytes};
}
