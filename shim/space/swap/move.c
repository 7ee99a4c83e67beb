#include "shim/space/swap/move.h"

#include <unistd.h>

#include "shim/space/remap.h"
#include "shim/space/swap/backup.h"
#include "shim/sync/drain.h"

/* Addresses at which new memory is filled. The arena's scratch has room for one extent only. */
static CUdeviceptr stage;
_Static_assert(SWAPPED_AT_ONCE >= 2 * CELL_SIZE, "a relay has two extents on the stage");

bool extent_may_swap(const struct allocation *allocation, const struct extent *extent) {
    return allocation->life == ALLOCATION_LIVE && !allocation->pinned && !allocation->opened &&
           extent->state != EXTENT_HELD && !extent->stands_in_on &&
           !extent_has_excluded_page(allocation, extent);
}

bool moves_have_place(const struct moves *moves, const struct extent *extent) {
    const uint64_t most = moves->stays_at_rest ? WOKEN_AT_ONCE : SWAPPED_AT_ONCE;
    return moves->count < MOST_MOVES && moves->bytes + extent_bytes(extent) <= most;
}

static CUdeviceptr address_of(const struct move *move) {
    return page_address(move->allocation, move->extent->first);
}

static CUresult start_copy(struct moves *moves, const struct move *move) {
    OWN_STREAM_SCOPE(own);
    const CUresult result = own_stream_open(&own, moves->device);
    if (result != CUDA_SUCCESS)
        return result;
    moves->copied_bytes += extent_bytes(move->extent);
    return driver.cuMemcpyDtoDAsync(move->staged, address_of(move), extent_bytes(move->extent),
                                    own.stream);
}

static CUresult await_copies(const struct moves *moves, CUresult result) {
    OWN_STREAM_SCOPE(own);
    const CUresult opened = own_stream_open(&own, moves->device);
    return own_stream_wait(&own, result == CUDA_SUCCESS ? opened : result);
}

static bool can_change(const struct move *move) {
    return move->extent->state != EXTENT_SHARED;
}

static void unstage(struct move *move) {
    if (move->staged)
        vmm_unmap(move->staged, extent_bytes(move->extent));
    move->staged = 0;
}

/* Shared weights are copied at once, while the next extent's memory is being made. */
static CUresult put_on_stage(struct moves *moves, struct move *move) {
    CUresult result = stage ? CUDA_SUCCESS
                            : driver.cuMemAddressReserve(&stage, SWAPPED_AT_ONCE,
                                                         MAX(arena.page_size, 2 * MIB), 0, 0);
    struct vmm vmm = moves->device->vmm;
    vmm.peers = 0;
    const CUdeviceptr place =
        stage + (moves->stays_at_rest ? moves->count % 2 * CELL_SIZE : moves->bytes);
    if (result == CUDA_SUCCESS)
        result = vmm_map(&vmm, place, extent_bytes(move->extent), move->handle, true);
    if (result != CUDA_SUCCESS)
        return result;
    move->staged = place;
    if (!moves->stays_at_rest && !can_change(move) &&
        (result = start_copy(moves, move)) != CUDA_SUCCESS)
        unstage(move);
    return result;
}

static void append(struct moves *moves, struct move move) {
    move.extent->moving = true;
    moves->bytes += extent_bytes(move.extent);
    moves->items[moves->count++] = move;
}

bool moves_add_out(struct moves *moves, struct allocation *allocation, struct extent *extent,
                   struct failure *failure) {
    struct move move = {.allocation = allocation, .extent = extent};
    if (!backup_obtain(allocation, extent, &move.contents, failure))
        return false;
    move.handle = extent->backup->handle;
    const CUresult result =
        backup_is_current(allocation, extent) ? CUDA_SUCCESS : put_on_stage(moves, &move);
    if (result != CUDA_SUCCESS)
        return driver_fail(failure, "copy to host memory", result);
    append(moves, move);
    return true;
}

/* With `offers`, the move's memory goes to the pool. If that has the extent, it takes its place. */
static void consult_pool(struct move *move, bool offers) {
    const struct extent *extent = move->extent;
    struct digest digests[MAX_ITEMS];
    if (!backup_is_current(move->allocation, extent) ||
        !extent_digests(move->allocation, extent, digests))
        return;
    const struct offer_request request = {
        allocation_place(move->allocation, extent->first, extent->end),
        part_at(move->allocation, extent->first).serial};
    struct found found = {.descriptor = -1};
    int descriptor = -1;
    vmm_handle theirs = 0;
    descriptor_hold_forks();
    if (offers && settings.mode != MODE_READ && vmm_export(move->handle, &descriptor))
        descriptor = -1;
    const enum offer_outcome outcome = request_offer(&request, digests, descriptor, &found);
    move->imported = outcome == OFFER_DUPLICATE && found.descriptor >= 0 &&
                     vmm_import(found.descriptor, &theirs) == CUDA_SUCCESS;
    if (descriptor >= 0)
        close(descriptor);
    if (found.descriptor >= 0)
        close(found.descriptor);
    descriptor_allow_forks();

    if (move->imported && offers)
        driver.cuMemRelease(move->handle);
    if (move->imported)
        move->handle = theirs;
    move->published = move->imported || outcome == OFFER_STORED || outcome == OFFER_LOST;
    if (move->published)
        move->reference = found.reference;
    else
        request_release(found.reference);
}

/* Nothing goes to the pool before it is whole and no longer writable. */
static void publish_weights(struct move *move) {
    if (!move->staged || can_change(move))
        return;
    unstage(move);
    if (move->extent->swapped) {
        consult_pool(move, true);
    } else {
        backup_note_filled(move->extent, move->contents);
        move->handle = move->extent->backup->handle;
    }
}

static bool waits_for_a_settle(const struct move *move) {
    for (uint32_t index = move->extent->first; index < move->extent->end; index++)
        if (move->allocation->pages[index].reason == REASON_NO_ROOM)
            return true;
    return false;
}

static void note_back_on_gpu(struct move *move) {
    struct extent *extent = move->extent;
    const bool lost_its_place = extent->state == EXTENT_SHARED && !move->reference.keeper;
    if (lost_its_place && !move->published)
        extent_apply(extent, EXTENT_GETS_WITHDRAW);
    if (lost_its_place || waits_for_a_settle(move))
        allocation_note_settle(move->allocation, SETTLE_STALLS);
}

static CUresult apply(struct moves *moves, struct move *move) {
    struct extent *extent = move->extent;
    const size_t bytes = extent_bytes(extent);
    CUresult result = vmm_unmap(address_of(move), bytes);
    if (result != CUDA_SUCCESS)
        return result;
    result = vmm_map(&moves->device->vmm, address_of(move), bytes, move->handle,
                     extent->state == EXTENT_PRIVATE);
    if (result != CUDA_SUCCESS) {
        remap_restore(move->allocation, extent->first, extent->end);
        return result;
    }
    if (extent->swapped)
        note_back_on_gpu(move);
    const struct extent old = *extent;
    extent->handle = move->handle;
    extent->imported = move->imported;
    extent->reference = move->reference;
    extent->swapped = !old.swapped;
    extent->stands_in_on = extent->swapped ? moves->device : NULL;
    extent_install(move->allocation, extent, true);
    moves->device->swapped_bytes += extent->swapped ? bytes : -bytes;
    moves->moved_bytes += bytes;
    move->handle = old.handle;
    move->reference = old.reference;
    move->applied = true;
    return CUDA_SUCCESS;
}

/* Its copy is done, and the GPU stays at rest. */
static CUresult land(struct moves *moves, struct move *move) {
    publish_weights(move);
    unstage(move);
    return apply(moves, move);
}

/* Starts the last move's copy, and lands the one before it while that runs. */
static CUresult relay(struct moves *moves) {
    struct move *last = &moves->items[moves->count - 1];
    CUresult result = await_copies(moves, CUDA_SUCCESS);
    if (result == CUDA_SUCCESS && last->staged)
        result = start_copy(moves, last);
    return result == CUDA_SUCCESS && moves->count > 1 ? land(moves, last - 1) : result;
}

CUresult moves_add_in(struct moves *moves, struct allocation *allocation, struct extent *extent,
                      bool from_pool_only) {
    if (moves->relayed != CUDA_SUCCESS)
        return moves->relayed;
    struct move move = {.allocation = allocation, .extent = extent};
    consult_pool(&move, false);
    if (!move.imported) {
        CUresult result = from_pool_only
                              ? CUDA_ERROR_NOT_FOUND
                              : vmm_create(&moves->device->vmm, extent_bytes(extent), &move.handle);
        if (result == CUDA_SUCCESS && (result = put_on_stage(moves, &move)) != CUDA_SUCCESS)
            driver.cuMemRelease(move.handle);
        if (result != CUDA_SUCCESS)
            return result;
    }
    append(moves, move);
    if (moves->stays_at_rest)
        moves->relayed = relay(moves);
    return moves->relayed;
}

static CUresult copy_and_apply(struct moves *moves, bool (*at_rest)(void)) {
    for (size_t i = 0; i < moves->count; i++)
        publish_weights(&moves->items[i]);
    DRAIN_SCOPE(drained);
    if (drained != CUDA_SUCCESS || (at_rest && !at_rest()))
        return drained != CUDA_SUCCESS ? drained : RESULT_BUSY;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < moves->count && result == CUDA_SUCCESS; i++)
        if (moves->items[i].staged)
            result = start_copy(moves, &moves->items[i]);
    result = await_copies(moves, result);
    for (size_t i = 0; i < moves->count && result == CUDA_SUCCESS; i++)
        result = apply(moves, &moves->items[i]);
    return result;
}

/* Memory that is left in the pool comes free only by an eviction, so it is taken out at once. */
static void leave_pool(struct moves *moves, const struct move *move) {
    uint8_t withdrawn = 0;
    if (move->reference.keeper && move->applied)
        request_withdraw(move->reference.keeper, &move->reference.extent, 1, true, &withdrawn);
    if (withdrawn)
        return;
    request_release(move->reference);
    if (move->applied && move->reference.keeper)
        moves->still_used_bytes += extent_bytes(move->extent);
}

CUresult moves_run(struct moves *moves, bool (*at_rest)(void)) {
    if (!moves->count)
        return CUDA_SUCCESS;
    CUresult result = await_copies(moves, moves->relayed);
    if (result == CUDA_SUCCESS)
        result = moves->stays_at_rest ? land(moves, &moves->items[moves->count - 1])
                                      : copy_and_apply(moves, at_rest);
    for (struct move *move = moves->items; move < moves->items + moves->count; move++) {
        unstage(move);
        move->extent->moving = false;
        /* The memory that is not in use now is either the GPU's, or the backup, which stays. */
        if (move->extent->swapped) {
            driver.cuMemRelease(move->handle);
            leave_pool(moves, move);
        }
    }
    request_flush_releases();
    moves->count = moves->bytes = 0;
    moves->relayed = CUDA_SUCCESS;
    return result;
}
