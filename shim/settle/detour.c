#include "shim/settle/detour.h"

#include "shim/base/text.h"
#include "shim/guard/trial.h"
#include "shim/settle/rest.h"
#include "shim/space/host_memory.h"
#include "shim/space/remap.h"
#include "shim/space/usage.h"
#include "shim/sync/drain.h"

/* Releasing any other extent would not give its memory back. Returns the newest stamp, or 0. */
static uint64_t stamp_if_private(struct run run) {
    uint64_t stamp = 0;
    for (uint32_t index = run.first; index < run.end;
         index = run.allocation->pages[index].extent->end) {
        const struct extent *extent = run.allocation->pages[index].extent;
        if (!page_is_writable(&run.allocation->pages[index]) || extent->stands_in_on ||
            extent_has_excluded_page(run.allocation, extent))
            return 0;
        stamp = MAX(stamp, extent->stamp);
    }
    return stamp;
}

bool detour_is_due(struct run run) {
    const struct device *device = run.allocation->device;
    if (!stamp_if_private(run) || device->host_bytes || run.allocation->overdrawn ||
        rest_has_met_long_work() || drain_backs_off())
        return false;
    DEVICE_SCOPE(device);
    const size_t bytes = run_copied_bytes(run);
    /* On a card without room for a copy, a neighbour may be waiting for what is released. */
    return bytes && bytes + batch_copied_bytes() > usage_imported_bytes(device) &&
           run_copy_fits(run, bytes) && host_memory_headroom(bytes, &(struct failure){""}) >= bytes;
}

static CUresult prepare_on_host(struct exchange *exchange, struct run run, int64_t deadline) {
    DEVICE_SCOPE(run.allocation->device);
    NEED_SCOPE(NEED_DETOUR);
    return remap_prepare_copy(exchange, run.allocation, run.first, run.end, deadline);
}

static bool apply_at_rest(struct exchange *exchange, struct run run) {
    const struct allocation *allocation = run.allocation;
    const uint64_t serial = allocation->serial, stamp = stamp_if_private(run);
    REST_SCOPE(rested, SHORTEST_DRAIN);
    if (rested != CUDA_SUCCESS || allocation->serial != serial ||
        allocation->life != ALLOCATION_LIVE || trial_is_pending(allocation) ||
        stamp_if_private(run) != stamp)
        return false;
    DEVICE_SCOPE(allocation->device);
    return remap_apply(exchange) == CUDA_SUCCESS;
}

bool detour_cut(struct run run, int64_t deadline) {
    struct allocation *allocation = run.allocation;
    const struct device *device = allocation->device;
    const uint32_t first = allocation->pages[run.first].extent->first;
    const uint32_t end = allocation->pages[run.end - 1].extent->end;
    struct exchange exchange;
    const bool left =
        prepare_on_host(&exchange, run, deadline) == CUDA_SUCCESS && apply_at_rest(&exchange, run);
    DEVICE_SCOPE(device);
    remap_finish(&exchange);
    if (!left)
        return false;
    NEED_SCOPE(NEED_CAN_FAIL);
    if (remap_to_like(allocation, first, end, deadline) == CUDA_SUCCESS)
        return true;
    log_warn("%s on GPU %d went to host memory to be cut, and could not return at once; it moves "
             "back when there is room and the GPU has no work of this process",
             text_gib(pages_bytes(end - first)).text, device->ordinal);
    return false;
}
