#include "shim/space/swap/swapped.h"

#include "shim/base/descriptor.h"
#include "shim/space/swap/backup.h"
#include "shim/sync/drain.h"

bool extent_may_swap(const struct allocation *allocation, const struct extent *extent) {
    return allocation->life == ALLOCATION_LIVE && !allocation->pinned && !allocation->opened &&
           extent->state != EXTENT_HELD && !extent->stands_in_on &&
           !extent_has_excluded_page(allocation, extent);
}

static struct pages pages_of(struct allocation *allocation, const struct extent *extent) {
    return (struct pages){allocation, extent->first, extent->end};
}

bool swap_add_out(struct swap *swap, struct allocation *allocation, struct extent *extent,
                  struct failure *failure) {
    DEVICE_SCOPE(swap->device);
    if (!backup_obtain(allocation, extent, failure))
        return false;
    const bool filled = backup_is_current(allocation, extent) ||
                        (swap->moves.at_rest && backup_equals(extent->backup, allocation, extent));
    extent->backup->at_wake = (struct digest){0};
    struct extent *swapped = extent_of_handle(pages_of(allocation, extent), extent->backup->handle);
    if (!swapped)
        return fail(failure, "the host is out of memory");
    swapped->state = extent->state;
    swapped->swapped = true;
    swapped->stands_in_on = swap->device;
    swapped->backup = extent->backup;
    extent->backup = NULL;
    swap->device->swapped_bytes += extent_bytes(extent);
    swap->added_bytes += extent_bytes(extent);
    const CUresult result = moves_add(&swap->moves, allocation, swapped, filled);
    return result == CUDA_SUCCESS || driver_fail(failure, "copy to host memory", result);
}

static struct extent *find_in_pool(struct allocation *allocation, struct extent *extent) {
    struct digest digests[MAX_ITEMS];
    struct extent *held = NULL;
    if (backup_is_current(allocation, extent) && extent_digests(allocation, extent, digests))
        extent_publish(allocation, extent, digests, &held, &(CUresult){CUDA_SUCCESS});
    return held;
}

static CUresult create_like(struct allocation *allocation, const struct extent *extent,
                            struct extent **out) {
    struct extent *fresh = extent_of_handle(pages_of(allocation, extent), 0);
    const CUresult result =
        fresh ? extent_create_handle(fresh, allocation->device) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(fresh);
        return result;
    }
    fresh->state = extent->state == EXTENT_PRIVATE ? EXTENT_PRIVATE : EXTENT_SEALED;
    *out = fresh;
    return CUDA_SUCCESS;
}

CUresult swap_add_in(struct swap *swap, struct allocation *allocation, struct extent *extent,
                     bool from_pool_only) {
    DEVICE_SCOPE(swap->device);
    struct extent *fresh = find_in_pool(allocation, extent);
    const bool filled = fresh;
    const CUresult result = filled           ? CUDA_SUCCESS
                            : from_pool_only ? CUDA_ERROR_NOT_FOUND
                                             : create_like(allocation, extent, &fresh);
    if (result != CUDA_SUCCESS)
        return result;
    swap->added_bytes += extent_bytes(extent);
    return moves_add(&swap->moves, allocation, fresh, filled);
}

/* A backup goes to the pool when it is whole and no longer writable. */
static void publish_backup(const struct move *move) {
    if (!move->filled || !move->extents->swapped)
        return;
    backup_note_filled(move->extents->backup);
    move->extents->handle = move->extents->backup->handle;
}

struct swap swap_on(struct device *device) {
    return (struct swap){.device = device,
                         .moves = {.overlaps = true, .before_landing = publish_backup}};
}

static CUresult apply(struct moves *moves) {
    if (moves->at_rest)
        return moves_apply(moves);
    const CUresult result = moves_await(moves);
    if (result != CUDA_SUCCESS)
        return result;
    /* Now, since the keeper is not asked with the gate closed. */
    for (const struct move *move = moves->list; move; move = move->next)
        publish_backup(move);
    DRAIN_SCOPE(drained);
    return drained == CUDA_SUCCESS ? moves_apply(moves) : drained;
}

/* Memory that is left in the pool comes free only by an eviction, so it is taken out at once. */
static void leave_pool(struct swap *swap, struct extent *old) {
    uint8_t withdrawn = 0;
    if (!old->reference.keeper)
        return;
    request_withdraw(old->reference.keeper, &old->reference.extent, 1, old->state == EXTENT_SHARED,
                     &withdrawn);
    if (withdrawn)
        old->reference = (struct reference){0};
    else
        swap->still_used_bytes += extent_bytes(old);
}

/* Its bytes came from a backup whose digests were confirmed, so they need no second look. */
static void return_to_pool(struct allocation *allocation, struct extent *extent,
                           const struct extent *old) {
    struct digest digests[MAX_ITEMS];
    struct extent *held = NULL;
    if (extent->state == EXTENT_SEALED && backup_is_current(allocation, old) &&
        extent_digests(allocation, old, digests))
        extent_publish(allocation, extent, digests, &held, &(CUresult){CUDA_SUCCESS});
    if (held)
        extent_destroy(held);
    bool waits = !old->swapped || (extent->state != EXTENT_PRIVATE && !extent->reference.keeper);
    for (uint32_t index = extent->first; index < extent->end; index++)
        waits |= allocation->pages[index].reason == REASON_NO_ROOM;
    if (waits)
        allocation_note_settle(allocation, SETTLE_STALLS);
}

CUresult swap_run(struct swap *swap) {
    DEVICE_SCOPE(swap->device);
    const CUresult result = swap->moves.list ? apply(&swap->moves) : CUDA_SUCCESS;
    for (struct move *move = swap->moves.list; move; move = move->next) {
        struct allocation *allocation = move->pages.allocation;
        struct extent *installed = allocation->pages[move->pages.first].extent;
        struct extent *other = move->extents;
        if (move->applied && other->stands_in_on)
            return_to_pool(allocation, installed, other);
        else if (move->applied)
            leave_pool(swap, other);
        swap->moved_bytes += move->applied ? extent_bytes(other) : 0;
        /* A backup stays with the extent that is mapped, for the next swap. */
        if (other->backup) {
            installed->backup = other->backup;
            other->backup = NULL;
            if (move->applied && other->swapped && swap->moves.at_rest)
                backup_note_wake(allocation, installed);
        }
    }
    moves_finish(&swap->moves);
    swap->added_bytes = 0;
    return result;
}
