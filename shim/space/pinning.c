#include "shim/space/pinning.h"

#include "shim/space/backing.h"
#include "shim/space/remap.h"
#include "shim/sync/drain.h"

static CUresult replace_unexportable(struct allocation *allocation, int64_t deadline) {
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = 0; index < allocation->page_count && result == CUDA_SUCCESS;) {
        const struct extent *extent = allocation->pages[index].extent;
        const uint32_t first = index;
        index = extent->end;
        if (extent_can_be_exported(extent))
            continue;
        DRAIN_SCOPE(drained);
        result =
            drained == CUDA_SUCCESS ? remap_to_copy(allocation, first, index, deadline) : drained;
    }
    return result;
}

CUresult pinning_prepare(struct allocation *allocation, int64_t deadline) {
    if (allocation->opened || allocation->exported)
        return CUDA_SUCCESS;
    CUresult result = allocation->pinned ? CUDA_SUCCESS : backing_pin(allocation, deadline);
    return result == CUDA_SUCCESS ? replace_unexportable(allocation, deadline) : result;
}
