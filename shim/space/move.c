#include "shim/space/move.h"

#include <utlist.h>

#include "shim/base/log.h"
#include "shim/sync/drain.h"

static uint64_t newest_stamp(struct pages pages) {
    uint64_t stamp = 0;
    EACH_EXTENT_IN (extent, pages.allocation, pages.first, pages.end)
        stamp = MAX(stamp, extent->stamp);
    return stamp;
}

bool move_is_current(const struct move *move) {
    const struct allocation *allocation = move->pages.allocation;
    if (move->applied || allocation->serial != move->serial ||
        allocation->life == ALLOCATION_BUSY || move->pages.end > allocation->page_count)
        return false;
    for (uint32_t index = move->pages.first; index < move->pages.end; index++)
        if (!page_is_mapped(&allocation->pages[index]))
            return false;
    return newest_stamp(move->pages) == move->stamp;
}

/* -- Copying. New memory is filled at a stage, where no kernel of the program can meet it. -- */

static void unstage(struct staging stage) {
    if (!stage.size)
        return;
    vmm_unmap(stage.address, stage.size);
    if (stage.size > CELL_SIZE)
        driver.cuMemAddressFree(stage.address, stage.size);
}

static CUresult stage_beside(struct staging other, const struct allocation *allocation,
                             const struct extent *extent, struct staging *stage) {
    const size_t size = extent_bytes(extent);
    CUdeviceptr address = arena_scratch(other.address == arena_scratch(0));
    CUresult result = size > CELL_SIZE
                          ? driver.cuMemAddressReserve(&address, size, arena.page_size, 0, 0)
                          : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    result = extent_map_aside(allocation, extent, address, true);
    if (result == CUDA_SUCCESS)
        *stage = (struct staging){allocation->device, address, size};
    else if (size > CELL_SIZE)
        driver.cuMemAddressFree(address, size);
    return result;
}

static CUresult await_copy(struct staging stage) {
    if (!stage.size)
        return CUDA_SUCCESS;
    OWN_STREAM_SCOPE(own);
    return own_stream_wait(&own, own_stream_open(&own, stage.device));
}

CUresult moves_await(struct moves *moves) {
    const CUresult result = await_copy(moves->copying);
    unstage(moves->copying);
    moves->copying = (struct staging){0};
    return moves->failure = moves->failure ? moves->failure : result;
}

/* The mapping calls for one extent run during the copy of another. */
static CUresult start_copy(struct moves *moves, const struct allocation *allocation,
                           const struct extent *extent) {
    const struct staging before = moves->copying;
    struct staging stage = {0};
    OWN_STREAM_SCOPE(own);
    CUresult result = own_stream_open(&own, allocation->device);
    if (result == CUDA_SUCCESS)
        result = stage_beside(before, allocation, extent, &stage);
    if (result != CUDA_SUCCESS)
        return result;
    result = moves->failure = await_copy(before);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemcpyDtoDAsync(stage.address, page_address(allocation, extent->first),
                                          stage.size, own.stream);
    unstage(before);
    moves->copying = stage;
    moves->copied_bytes += stage.size;
    return result;
}

/* On success the copies of all earlier moves have ended. */
static CUresult start_filling(struct moves *moves, struct move *move) {
    if (move->filled)
        return moves_await(moves);
    CUresult result = moves->failure;
    for (const struct extent *next = move->extents; next && !result; next = next->next)
        result = start_copy(moves, move->pages.allocation, next);
    move->filled = result == CUDA_SUCCESS;
    return result;
}

/* -- Remapping -- */

static CUresult map_in_place(const struct allocation *allocation, const struct extent *extent) {
    return extent_map(allocation, extent, extent->state == EXTENT_PRIVATE);
}

/* The old handles are still ours, so only a failure of the driver can leave a hole. */
static void restore(struct pages pages) {
    EACH_EXTENT_IN (extent, pages.allocation, pages.first, pages.end) {
        CUresult result = map_in_place(pages.allocation, extent);
        for (const int64_t end = clock_now() + RESTORE_PATIENCE; result && clock_now() < end;
             result = map_in_place(pages.allocation, extent))
            clock_sleep(POLL_INTERVAL);
        if (result != CUDA_SUCCESS)
            log_warn("the driver will not map memory at %#llx again (%s), so using it will fail",
                     page_address(pages.allocation, extent->first), driver_error_name(result));
    }
}

static CUresult exchange_mappings(const struct move *move) {
    const struct pages pages = move->pages;
    const CUdeviceptr start = page_address(pages.allocation, pages.first);
    CUresult result = vmm_unmap(start, pages_size(pages));
    for (const struct extent *next = move->extents; next && !result; next = next->next) {
        if ((result = map_in_place(pages.allocation, next)) == CUDA_SUCCESS)
            continue;
        if (next != move->extents)
            vmm_unmap(start, pages_bytes(next->first - pages.first));
        restore(pages);
    }
    return result;
}

static CUresult land(struct moves *moves) {
    struct move *move = moves->landing;
    moves->landing = NULL;
    if (!move)
        return CUDA_SUCCESS;
    struct allocation *allocation = move->pages.allocation;
    DEVICE_SCOPE(allocation->device);
    if (moves->before_landing)
        moves->before_landing(move);
    const CUresult result = exchange_mappings(move);
    if (result != CUDA_SUCCESS)
        return result;
    struct extent *fresh = move->extents;
    move->extents = NULL;
    EACH_EXTENT_IN (old, allocation, move->pages.first, move->pages.end)
        LL_PREPEND(move->extents, old);
    for (; fresh; fresh = fresh->next) {
        extent_install(allocation, fresh, true);
        if (fresh->state == EXTENT_HELD)
            extent_note_attached(allocation, fresh);
    }
    move->applied = true;
    moves->bytes -= pages_size(move->pages);
    return CUDA_SUCCESS;
}

/* Starts this move's copy, and remaps the move before it meanwhile. */
static CUresult relay(struct moves *moves, struct move *move) {
    CUresult result = start_filling(moves, move);
    if (result == CUDA_SUCCESS && (result = land(moves)) == CUDA_SUCCESS)
        moves->landing = move;
    return result;
}

CUresult moves_apply(struct moves *moves) {
    CUresult result = moves->failure;
    for (struct move *move = moves->list; move && !result && !moves->at_rest; move = move->next)
        if (move_is_current(move))
            result = relay(moves, move);
    const CUresult copied = moves_await(moves);
    if (copied == CUDA_SUCCESS && result == CUDA_SUCCESS)
        return land(moves);
    moves->landing = NULL;
    return result ? result : copied;
}

CUresult moves_drain_and_apply(struct moves *moves) {
    DRAIN_SCOPE(drained);
    return drained == CUDA_SUCCESS ? moves_apply(moves) : drained;
}

/* -- Adding and finishing -- */

static void destroy_extents(const struct device *device, struct extent *extents) {
    DEVICE_SCOPE(device);
    for (struct extent *next = NULL; extents; extents = next) {
        next = extents->next;
        extent_destroy(extents);
    }
}

static void drop(struct moves *moves, struct move *move) {
    moves->bytes -= move->applied ? 0 : pages_size(move->pages);
    destroy_extents(move->device, move->extents);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a lone head is its own `prev` */
    DL_DELETE(moves->list, move);
    free(move);
}

/* A sealed extent may be writable in part, after a failure of the driver. */
static bool cannot_change(struct pages pages) {
    EACH_EXTENT_IN (extent, pages.allocation, pages.first, pages.end)
        if (extent->state != EXTENT_SHARED)
            return false;
    return true;
}

static CUresult add(struct moves *moves, struct pages pages, struct extent *extents, bool filled) {
    struct move *move = malloc(sizeof *move);
    if (!move) {
        destroy_extents(pages.allocation->device, extents);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *move = (struct move){.pages = pages,
                          .device = pages.allocation->device,
                          .serial = pages.allocation->serial,
                          .stamp = newest_stamp(pages),
                          .extents = extents,
                          .filled = filled};
    DL_APPEND(moves->list, move);
    moves->bytes += pages_size(pages);
    if (moves->at_rest)
        return moves->failure = moves->failure ? moves->failure : relay(moves, move);
    CUresult result = !filled && cannot_change(pages) ? start_filling(moves, move) : CUDA_SUCCESS;
    if (moves->overlaps)
        return moves->failure = moves->failure ? moves->failure : result;
    const CUresult copied = moves_await(moves);
    moves->failure = CUDA_SUCCESS;
    if (result != CUDA_SUCCESS || copied != CUDA_SUCCESS)
        drop(moves, move);
    return result ? result : copied;
}

CUresult moves_add(struct moves *moves, struct allocation *allocation, struct extent *extent,
                   bool filled) {
    extent->next = NULL;
    return add(moves, (struct pages){allocation, extent->first, extent->end}, extent, filled);
}

/* Beside the pages, a new extent ends at a cell's edge and at each cut that is due, which saves
 * copying it again. */
static uint32_t end_of_neighbour(const struct allocation *allocation, uint32_t first,
                                 uint32_t last) {
    uint32_t end = first + 1;
    while (end < MIN(last, cell_end(allocation, first)) && !allocation->pages[end].follows_cut)
        end++;
    return end;
}

CUresult moves_add_copy(struct moves *moves, struct pages pages, struct terms terms) {
    struct allocation *allocation = pages.allocation;
    const struct pages whole = {allocation, allocation->pages[pages.first].extent->first,
                                allocation->pages[pages.end - 1].extent->end};
    const uint64_t gpu = UINT64_C(1) << allocation->device->ordinal;
    struct extent *extents = NULL, **last = &extents;
    DEVICE_SCOPE(allocation->device);
    for (uint32_t first = whole.first; first < whole.end;) {
        const uint32_t end = first == pages.first && pages_size(pages) <= CELL_SIZE
                                 ? pages.end
                                 : end_of_neighbour(allocation, first,
                                                    first < pages.first ? pages.first : whole.end);
        const CUresult result = extent_create((struct pages){allocation, first, end},
                                              !(moves->announced_gpus & gpu), last, terms);
        if (result != CUDA_SUCCESS) {
            destroy_extents(allocation->device, extents);
            return result;
        }
        moves->announced_gpus |= gpu;
        last = &(*last)->next;
        first = end;
    }
    return add(moves, whole, extents, false);
}

static void release(struct moves *moves, bool all) {
    moves_await(moves);
    all |= moves->failure != CUDA_SUCCESS;
    moves->failure = CUDA_SUCCESS;
    moves->landing = NULL;
    for (struct move *move = moves->list, *next = NULL; move; move = next) {
        next = move->next;
        if (all || !move_is_current(move))
            drop(moves, move);
    }
    request_flush_releases();
    for (struct device *device = devices; device && !moves->list; device = device->next)
        if (moves->announced_gpus >> device->ordinal & 1)
            device_end_transient(device);
    moves->announced_gpus = moves->list ? moves->announced_gpus : 0;
}

void moves_tidy(struct moves *moves) {
    release(moves, false);
}

void moves_finish(struct moves *moves) {
    release(moves, true);
}

CUresult move_to_copy(struct pages pages, struct terms terms) {
    struct moves moves = {0};
    CUresult result = moves_add_copy(&moves, pages, terms);
    if (result == CUDA_SUCCESS)
        result = moves_drain_and_apply(&moves);
    moves_finish(&moves);
    return result;
}
