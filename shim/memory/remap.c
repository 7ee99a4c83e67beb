#include "shim/memory/remap.h"

#define RESTORE_ATTEMPTS 50
#define RESTORE_INTERVAL 20

/* The old handles are still ours, so a hole is only ever a failure of the driver to map them. */
static void restore(const struct allocation *allocation, uint32_t first, uint32_t end) {
    for (uint32_t index = first; index < end; index = allocation->pages[index].extent->end) {
        const struct extent *extent = allocation->pages[index].extent;
        CUresult result = CUDA_ERROR_UNKNOWN;
        for (int attempt = 0; result != CUDA_SUCCESS && attempt < RESTORE_ATTEMPTS; attempt++) {
            if (attempt)
                clock_sleep(RESTORE_INTERVAL);
            result = extent_map(allocation, extent, page_address(allocation, index),
                                extent->state == EXTENT_PRIVATE);
        }
        if (result != CUDA_SUCCESS)
            log_warn("the driver will not map memory at %#llx again (%s), so using it will fail",
                     page_address(allocation, index), driver_error_name(result));
    }
}

/* `fresh` are adjacent, and cover whole old extents. Takes them over if it succeeds. */
static CUresult exchange(struct allocation *allocation, struct extent **fresh, size_t count) {
    const uint32_t first = fresh[0]->first, end = fresh[count - 1]->end;
    CUresult result = vmm_unmap(page_address(allocation, first), pages_bytes(end - first));
    if (result != CUDA_SUCCESS)
        return result;
    for (size_t i = 0; i < count; i++) {
        result = extent_map(allocation, fresh[i], page_address(allocation, fresh[i]->first),
                            fresh[i]->state == EXTENT_PRIVATE);
        if (result == CUDA_SUCCESS)
            continue;
        if (i > 0)
            vmm_unmap(page_address(allocation, first), pages_bytes(fresh[i]->first - first));
        restore(allocation, first, end);
        return result;
    }
    for (uint32_t index = first; index < end;) {
        struct extent *old = allocation->pages[index].extent;
        index = old->end;
        extent_destroy(old);
    }
    for (size_t i = 0; i < count; i++)
        extent_install(allocation, fresh[i], true);
    return CUDA_SUCCESS;
}

static CUresult copy_into(const struct allocation *allocation, const struct extent *extent) {
    CUresult result = extent_map(allocation, extent, arena.base, true);
    if (result != CUDA_SUCCESS)
        return result;
    CUstream stream = NULL;
    result = device_begin_work(allocation->device, &stream);
    if (result == CUDA_SUCCESS)
        result = device_end_work(
            stream, driver.cuMemcpyDtoDAsync(arena.base, page_address(allocation, extent->first),
                                             extent_bytes(extent), stream));
    vmm_unmap(arena.base, extent_bytes(extent));
    return result;
}

CUresult remap_to_copy(struct allocation *allocation, uint32_t first, uint32_t end) {
    const uint32_t cuts[] = {allocation->pages[first].extent->first, first, end,
                             allocation->pages[end - 1].extent->end};
    struct extent *fresh[LENGTH(cuts) - 1];
    size_t count = 0;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < LENGTH(fresh) && result == CUDA_SUCCESS; i++) {
        if (cuts[i] == cuts[i + 1])
            continue;
        result = extent_create(allocation, cuts[i], cuts[i + 1], &fresh[count]);
        if (result == CUDA_SUCCESS)
            result = copy_into(allocation, fresh[count++]);
    }
    if (result == CUDA_SUCCESS && count)
        result = exchange(allocation, fresh, count);
    while (result != CUDA_SUCCESS && count)
        extent_destroy(fresh[--count]);
    return result;
}

CUresult remap_to_pool(struct allocation *allocation, struct extent *held) {
    CUresult result = exchange(allocation, &held, 1);
    if (result == CUDA_SUCCESS)
        extent_note_shared(allocation, held, "attach");
    else
        extent_destroy(held);
    return result;
}

static CUresult protect(const struct allocation *allocation, const struct extent *extent,
                        bool writable) {
    core.changes++;
    return vmm_protect(&allocation->device->vmm, page_address(allocation, extent->first),
                       extent_bytes(extent), writable);
}

CUresult remap_seal(struct allocation *allocation, struct extent *extent) {
    /* First, because a failure may leave it read-only for some devices. */
    extent->state = EXTENT_SEALED;
    CUresult result = protect(allocation, extent, false);
    if (result != CUDA_SUCCESS)
        remap_unseal(allocation, extent);
    return result;
}

CUresult remap_unseal(struct allocation *allocation, struct extent *extent) {
    CUresult result = protect(allocation, extent, true);
    if (result == CUDA_SUCCESS)
        extent->state = EXTENT_PRIVATE;
    return result;
}
