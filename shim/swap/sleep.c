#include "shim/swap/sleep.h"

#include <inttypes.h>

#include "shim/base/text.h"
#include "shim/space/readback.h"
#include "shim/space/swap/move.h"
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
static bool step(struct moves *moves, uint64_t bytes) {
    DEVICE_SCOPE(moves->device);
    CANDIDATES_SCOPE(candidates, moves->device, clock_now());
    struct failure failure;
    bool well = true;
    for (const struct candidate *next = candidates.items;
         well && next < candidates.items + candidates.count && next->users &&
         moves->moved_bytes + moves->bytes < bytes && moves_have_place(moves, next->extent) &&
         idleness_is_unbroken();
         next++, notice_renew())
        well = moves_add_out(moves, next->allocation, next->extent, &failure);
    const bool any = moves->count;
    const CUresult result = moves_run(moves, fall_asleep);
    if (result == RESULT_BUSY)
        idleness_note_work();
    else if (result != CUDA_SUCCESS)
        well = driver_fail(&failure, "move it to host memory", result);
    if (!well) {
        log_warn("memory on GPU %d is not swapped out: %s", moves->device->ordinal, failure.text);
        notice_note_obstacle(&failure);
    }
    return well && any && result == CUDA_SUCCESS;
}

struct given sleep_on(struct device *device, uint64_t bytes) {
    const int64_t start = clock_now();
    struct moves moves = {.device = device};
    while (moves.moved_bytes < bytes && idleness_allows_swap() && !process.exiting &&
           step(&moves, bytes))
        memory_lock_yield();
    readback_free_buffer();
    if (moves.moved_bytes) {
        log_debug("swapped %s out of GPU %d", text_gib(moves.moved_bytes).text, device->ordinal);
        TRACE("swap_out",
              "\"gpu\":%d,\"size\":%" PRIu64 ",\"copied_bytes\":%" PRIu64 ",\"duration\":%" PRId64,
              device->ordinal, moves.moved_bytes, moves.copied_bytes, (clock_now() - start) * 1000);
    }
    return (struct given){moves.moved_bytes, moves.still_used_bytes};
}
