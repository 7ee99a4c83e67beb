#include "shim/space/opened.h"

#include "shim/space/contents.h"
#include "shim/space/extent.h"
#include "shim/space/release.h"

struct allocation *opened_begin(struct device *owner, CUcontext context, size_t size) {
    struct allocation *allocation = allocation_create(owner, context, size);
    if (allocation)
        allocation->life = ALLOCATION_BUSY;
    return allocation;
}

CUresult opened_add_extent(struct allocation *allocation, const struct found *found) {
    struct extent *extent = NULL;
    CUresult result = extent_import(found, &extent);
    if (result != CUDA_SUCCESS)
        return result;
    result = extent_map(allocation, extent, true);
    if (result != CUDA_SUCCESS) {
        extent_destroy(extent);
        return result;
    }
    extent_apply(extent, EXTENT_GETS_TAKE);
    extent_install(allocation, extent, true);
    allocation_note_mapped(allocation, extent->end - extent->first);
    for (uint32_t index = extent->first; index < extent->end; index++)
        allocation_keep_private(allocation, index, REASON_PINNED);
    return CUDA_SUCCESS;
}

void opened_narrow(struct allocation *allocation, uint32_t block_size, uint32_t index) {
    bitmap_put(allocation->live_blocks, index, true);
    allocation->block_size = block_size;
}

void opened_finish(struct allocation *allocation, struct digest secret) {
    allocation->life = ALLOCATION_LIVE;
    allocation->pinned = true;
    allocation->ipc_secret = secret;
}

void opened_retain(struct allocation *allocation) {
    allocation->opened++;
}

CUresult opened_close(struct allocation *allocation) {
    if (allocation->opened == 1)
        return release_when_idle(allocation);
    allocation->opened--;
    return CUDA_SUCCESS;
}
