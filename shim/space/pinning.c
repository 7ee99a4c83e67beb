#include "shim/space/pinning.h"

#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/host_memory.h"
#include "shim/space/move.h"
#include "shim/space/offers.h"
#include "shim/space/slab.h"

static CUresult replace_unexportable(struct allocation *allocation, struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = 0; index < allocation->page_count && result == CUDA_SUCCESS;) {
        const struct extent *extent = allocation->pages[index].extent;
        const struct pages pages = {allocation, index, extent->end};
        struct moves moves = {0};
        index = extent->end;
        if (!extent_can_be_exported(extent))
            result = moves_run(&moves, moves_add_copy(&moves, pages, terms));
    }
    return result;
}

CUresult pinning_prepare(struct allocation *allocation, struct terms terms) {
    if (allocation->opened || allocation->exported)
        return CUDA_SUCCESS;
    slab_forget_holes(allocation);
    /* On a full card a copy goes to the host first, which may free the room that it then takes. */
    const CUresult result = allocation->pinned ? CUDA_SUCCESS : backing_pin(allocation, terms);
    offers_update();
    return result == CUDA_SUCCESS ? replace_unexportable(allocation, terms_with(terms, HOST_NEVER))
                                  : result;
}

CUresult pinning_export(struct allocation *allocation, struct terms terms) {
    const CUresult result = pinning_prepare(allocation, terms);
    allocation->exported = result == CUDA_SUCCESS;
    return result;
}

CUresult pinning_exclude(struct allocation *allocation, uint32_t first, uint32_t end,
                         struct terms terms) {
    const CUresult result =
        backing_make_mutable(allocation, first, end, REASON_PINNED, terms_with(terms, HOST_NEVER));
    if (result != CUDA_SUCCESS)
        return result;
    for (uint32_t index = first; index < end; index++)
        allocation->pages[index].excluded = true;
    /* A move that waits for its drain is out of date now. */
    EACH_EXTENT_IN (extent, allocation, first, end)
        extent_install(allocation, extent, true);
    allocation_set_reason(allocation, first, end, REASON_PINNED);
    offers_update();
    return CUDA_SUCCESS;
}

void pinning_note_sync_memops(struct allocation *allocation, bool enabled) {
    allocation->sync_memops = enabled;
}
