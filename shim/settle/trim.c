#include "shim/settle/trim.h"

#include "shim/guard/trial.h"
#include "shim/settle/rest.h"
#include "shim/space/detach.h"
#include "shim/space/slab.h"

/* An extent that others use is not worth a copy of what is left of it. */
static struct gap next_worthwhile(struct allocation *slab) {
    struct gap gap = slab_next_gap(slab, 0);
    while (gap.first < gap.end) {
        const struct extent *extent = slab->pages[gap.first].extent;
        if (extent->first == gap.first && extent->end == gap.end)
            break;
        detach_withdraw((struct detachment){slab, gap.first, gap.end, NULL});
        if (extent->state != EXTENT_SHARED) {
            allocation_note_settle(slab, SETTLE_SEES_CHANGE);
            break;
        }
        gap = slab_next_gap(slab, extent->end);
    }
    return gap;
}

static struct allocation *next_to_trim(struct gap *gap) {
    for (struct allocation *slab = arena.allocations; slab; slab = slab->next) {
        if (!slab->needs_trim || slab->pinned || slab->life != ALLOCATION_LIVE ||
            trial_is_pending(slab))
            continue;
        *gap = next_worthwhile(slab);
        if (gap->first < gap->end)
            return slab;
        slab_note_trimmed(slab);
    }
    return NULL;
}

CUresult trim_slabs(struct terms terms) {
    struct gap gap;
    for (struct allocation *slab = NULL; (slab = next_to_trim(&gap));) {
        const uint64_t serial = slab->serial, reuses = slab->reuses;
        const uint64_t stamp = slab->pages[gap.first].extent->stamp;
        /* A block that was freed in a stream may be in use until then. */
        CUresult result = rest_await_queued_work(FOREVER);
        if (result != CUDA_SUCCESS)
            return result;
        if (slab->serial != serial || slab->life != ALLOCATION_LIVE || slab->pinned ||
            trial_is_pending(slab) || !slab->pages[gap.first].extent ||
            slab->pages[gap.first].extent->stamp != stamp || slab->reuses != reuses ||
            extent_has_excluded_page(slab, slab->pages[gap.first].extent))
            continue;
        result = slab_release_gap(slab, gap, terms);
        if (result == RESULT_BUSY)
            return result;
        if (result != CUDA_SUCCESS)
            slab_note_trimmed(slab);
    }
    return CUDA_SUCCESS;
}
