#include "shim/space/pinning.h"

#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/host_memory.h"
#include "shim/space/remap.h"
#include "shim/space/slab.h"

static CUresult replace_unexportable(struct allocation *allocation, int64_t deadline) {
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = 0; index < allocation->page_count && result == CUDA_SUCCESS;) {
        const struct extent *extent = allocation->pages[index].extent;
        const uint32_t first = index;
        index = extent->end;
        if (!extent_can_be_exported(extent))
            result = remap_to_copy(allocation, first, index, deadline);
    }
    return result;
}

CUresult pinning_prepare(struct allocation *allocation, int64_t deadline) {
    if (allocation->opened || allocation->exported)
        return CUDA_SUCCESS;
    slab_forget_holes(allocation);
    /* On a full card a copy goes to the host first, which may free the room that it then takes. */
    const CUresult result = allocation->pinned ? CUDA_SUCCESS : backing_pin(allocation, deadline);
    NEED_SCOPE(NEED_CAN_FAIL);
    return result == CUDA_SUCCESS ? replace_unexportable(allocation, deadline) : result;
}

CUresult pinning_export(struct allocation *allocation, int64_t deadline) {
    const CUresult result = pinning_prepare(allocation, deadline);
    allocation->exported = result == CUDA_SUCCESS;
    return result;
}

CUresult pinning_exclude(struct allocation *allocation, uint32_t first, uint32_t end,
                         int64_t deadline) {
    NEED_SCOPE(NEED_CAN_FAIL);
    const CUresult result = backing_make_mutable(allocation, first, end, REASON_PINNED, deadline);
    if (result != CUDA_SUCCESS)
        return result;
    for (uint32_t index = first; index < end; index++)
        allocation->pages[index].excluded = true;
    allocation_set_reason(allocation, first, end, REASON_PINNED);
    return CUDA_SUCCESS;
}

void pinning_note_sync_memops(struct allocation *allocation, bool enabled) {
    allocation->sync_memops = enabled;
}
