#include "shim/space/swap/swapped.h"

#include <unistd.h>

#include "shim/arbiter/protocol.h"
#include "shim/base/descriptor.h"
#include "shim/space/pressure.h"
#include "shim/space/readback.h"

/* -- Backups -- */

struct backup {
    vmm_handle handle;
    size_t bytes;
    /* What it holds, if it is of shared weights. From then on it is never written. */
    struct digest contents;
    struct digest coming; /* what it will hold once it is filled */
    /* Of a private extent with weights: what both held at the last wake, or zero. */
    struct digest at_wake;
    bool exportable;
    uint64_t keeper; /* that counts this process as its user, or 0 */
};

/* The digests that the pool knows a shared extent by. Fails for any other. */
static bool extent_digests(const struct allocation *allocation, const struct extent *extent,
                           struct digest digests[MAX_ITEMS]) {
    bool known = extent->state == EXTENT_SHARED;
    for (uint32_t index = extent->first; index < extent->end && known; index++) {
        const struct page *page = &allocation->pages[index];
        digests[index - extent->first] = page->digest;
        known = page->state == PAGE_UPLOADED && digest_known(page->digest);
    }
    return known;
}

static struct digest contents_of(const struct allocation *allocation, const struct extent *extent) {
    struct digest digests[MAX_ITEMS];
    return extent_digests(allocation, extent, digests)
               ? digest_bytes(digests, (extent->end - extent->first) * sizeof *digests,
                              arena.page_size)
               : (struct digest){0};
}

/* Whether the extent has a backup that holds its bytes. */
static bool backup_is_current(const struct allocation *allocation, const struct extent *extent) {
    return extent->backup && digest_known(extent->backup->contents) &&
           digest_equal(extent->backup->contents, contents_of(allocation, extent));
}

/* Offers `own` if it is not NULL. Returns whether the pool had a copy, which is then `*theirs`. */
static bool consult_pool(struct backup *backup, struct digest contents, const vmm_handle *own,
                         vmm_handle *theirs) {
    int descriptor = -1, found = -1;
    descriptor_hold_forks();
    if (own && vmm_export(*own, &descriptor) != CUDA_SUCCESS)
        descriptor = -1;
    backup->keeper =
        request_backup((struct backup_request){contents, backup->bytes}, descriptor, &found);
    const bool imported = found >= 0 && vmm_import(found, theirs) == CUDA_SUCCESS;
    if (descriptor >= 0)
        close(descriptor);
    if (found >= 0)
        close(found);
    descriptor_allow_forks();
    return imported;
}

static bool create(const struct device *device, struct backup *backup, struct digest contents,
                   struct failure *failure) {
    if (digest_known(contents)) {
        if (consult_pool(backup, contents, NULL, &backup->handle)) {
            backup->contents = contents;
            return true;
        }
        request_drop_backup(backup->keeper, contents);
        backup->keeper = 0;
        backup->exportable = vmm_create_exportable_on_host(&device->vmm, backup->bytes,
                                                           &backup->handle) == CUDA_SUCCESS;
    }
    return backup->exportable || host_memory_pin(device, backup->bytes, &backup->handle, failure);
}

/* Zero where that would take as long as a copy. */
static struct digest digest_on_gpu(const struct allocation *allocation,
                                   const struct extent *extent) {
    struct page_facts facts[MAX_ITEMS];
    const uint32_t count = extent->end - extent->first;
    struct digest sum = {0};
    if (count > MAX_ITEMS || !device_digest_kernel(allocation->device))
        return sum;
    if (!readback_digest_run(allocation->device, page_address(allocation, extent->first), count,
                             facts))
        for (uint32_t i = 0; i < count; i++)
            sum = digest_extend(sum, &facts[i].digest, sizeof facts[i].digest);
    return sum;
}

/* These two need the GPU at rest. Kernels may change a private extent unseen, in host memory too,
 * so only a digest tells whether it has to be copied again. */
static void backup_note_wake(const struct allocation *allocation, const struct extent *extent) {
    if (extent->state == EXTENT_PRIVATE && !digest_known(extent->backup->contents) &&
        extent_is_in_pool(allocation, extent))
        extent->backup->at_wake = digest_on_gpu(allocation, extent);
}

static bool backup_equals(const struct allocation *allocation, const struct extent *extent) {
    return digest_known(extent->backup->at_wake) &&
           digest_equal(extent->backup->at_wake, digest_on_gpu(allocation, extent));
}

static bool backup_is_of_use(const struct allocation *allocation, const struct extent *extent) {
    return extent->backup && extent->state == EXTENT_PRIVATE
               ? digest_known(extent->backup->at_wake)
               : backup_is_current(allocation, extent);
}

/* Gives an extent on the GPU a backup: the one that it has if that is current, the pool's, or one
 * that has yet to be filled. */
static bool backup_obtain(const struct allocation *allocation, struct extent *extent,
                          struct failure *failure) {
    struct digest contents = contents_of(allocation, extent);
    if (backup_is_of_use(allocation, extent))
        return true;
    backup_drop(extent);
    if (!host_memory_allows(extent_bytes(extent), failure))
        return false;
    /* From here on the digests stand for the bytes, so they are taken from the read-only memory. */
    if (digest_known(contents) && !readback_confirms(allocation, extent, NULL))
        contents = (struct digest){0};
    struct backup *backup = malloc(sizeof *backup);
    if (!backup) {
        fail(failure, "the host is out of memory");
        return false;
    }
    *backup = (struct backup){.bytes = extent_bytes(extent), .coming = contents};
    if (!create(allocation->device, backup, contents, failure)) {
        free(backup);
        return false;
    }
    host_memory_count((int64_t)backup->bytes);
    extent->backup = backup;
    return true;
}

void backup_drop(struct extent *extent) {
    struct backup *backup = extent->backup;
    if (!backup)
        return;
    driver.cuMemRelease(backup->handle);
    request_drop_backup(backup->keeper, backup->contents);
    host_memory_count(-(int64_t)backup->bytes);
    free(backup);
    extent->backup = NULL;
}

static void drop_spares(struct gpu_id gpu, bool all) {
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next)
            if (extent->backup && !extent->swapped && gpu_id_selects(gpu, next->device->id) &&
                (all || !backup_is_of_use(next, extent))) {
                DEVICE_SCOPE(next->device);
                backup_drop(extent);
            }
}

void backups_trim(bool all) {
    drop_spares((struct gpu_id){0}, all);
}

void backups_drop_spares(struct gpu_id gpu) {
    drop_spares(gpu, true);
}

void backups_count(struct pinned *pinned) {
    const uint64_t keeper = client_keeper();
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next) {
            const struct backup *backup = extent->backup;
            if (!backup)
                continue;
            *(!backup->keeper            ? &pinned->own_bytes
              : backup->keeper == keeper ? &pinned->pooled_bytes
                                         : &pinned->orphan_bytes) += backup->bytes;
            pinned->spare_bytes += extent->swapped ? 0 : backup->bytes;
        }
}

/* -- Moves -- */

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
                        (swap->moves.at_rest && backup_equals(allocation, extent));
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

/* Gives the pool an extent that has the bytes of the old one's backup. Returns the pool's own, if
 * it has one. */
static struct extent *publish_like(struct allocation *allocation, struct extent *extent,
                                   const struct extent *old) {
    struct digest digests[MAX_ITEMS];
    struct extent *held = NULL;
    if (backup_is_current(allocation, old) && extent_digests(allocation, old, digests))
        extent_publish(allocation, extent, digests, &held, &(CUresult){CUDA_SUCCESS});
    return held;
}

CUresult swap_add_in(struct swap *swap, struct allocation *allocation, struct extent *extent,
                     bool from_pool_only) {
    DEVICE_SCOPE(swap->device);
    struct extent *fresh = publish_like(allocation, extent, extent);
    const bool filled = fresh;
    if (!filled && from_pool_only)
        return CUDA_ERROR_NOT_FOUND;
    if (!filled) {
        fresh = extent_of_handle(pages_of(allocation, extent), 0);
        const CUresult result =
            fresh ? extent_create_handle(fresh, allocation->device) : CUDA_ERROR_OUT_OF_MEMORY;
        if (result != CUDA_SUCCESS) {
            free(fresh);
            return result;
        }
        fresh->state = extent->state == EXTENT_PRIVATE ? EXTENT_PRIVATE : EXTENT_SEALED;
    }
    swap->added_bytes += extent_bytes(extent);
    return moves_add(&swap->moves, allocation, fresh, filled);
}

static bool merge_extent(struct allocation *allocation, const struct extent *extent) {
    const uint32_t count = MIN(extent->end - extent->first, MAX_ITEMS);
    const struct page *pages = allocation->pages + extent->first;
    struct cover_request request = {
        allocation_place(allocation, extent->first, extent->first + count),
        .origin = pages->part->serial};
    struct digest digests[MAX_ITEMS] = {0};
    uint8_t marks[MAX_ITEMS];
    for (uint32_t i = 0; i < count; i++)
        if (pages[i].state == PAGE_UPLOADED && pages[i].in_model &&
            pages[i].reason != REASON_UNUSED) {
            digests[i] = pages[i].digest;
            request.wants = true;
        }
    if (!request.wants || !request_cover(&request, digests, marks))
        return false;
    const bool attaches = extent->state != EXTENT_SHARED && memchr(marks, COVER_START, count);
    /* If a settle has failed to, it is wanted already, and is left to the retries. */
    if (attaches)
        allocation_set_wanted(allocation, true);
    return memchr(marks, COVER_TWIN, count) ||
           (attaches && allocation->settle.state == STATE_CHANGED);
}

bool swap_merge(const struct device *device) {
    bool any = false;
    for (struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next)
            if (extent->swapped && next->device == device && next->life == ALLOCATION_LIVE)
                any |= merge_extent(next, extent);
    if (any)
        neighbours_ring_all();
    return any;
}

/* A backup goes to the pool when it is whole, and no writable mapping of it is left. */
static void publish_backup(const struct move *move) {
    struct backup *backup = move->extents->backup;
    if (!move->filled || !move->extents->swapped || digest_known(backup->contents))
        return;
    backup->contents = backup->coming;
    vmm_handle theirs = 0;
    /* Another user of the weights may have been quicker. */
    if (backup->exportable && consult_pool(backup, backup->contents, &backup->handle, &theirs)) {
        driver.cuMemRelease(backup->handle);
        move->extents->handle = backup->handle = theirs;
    }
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
    return moves_drain_and_apply(moves);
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
    struct extent *held =
        extent->state == EXTENT_SEALED ? publish_like(allocation, extent, old) : NULL;
    if (held)
        extent_destroy(held);
    bool waits = !old->swapped || (extent->state != EXTENT_PRIVATE && !extent->reference.keeper);
    /* While its offer was withdrawn, a replica may have loaded or sealed the same bytes. */
    for (uint32_t index = extent->first; index < extent->end; index++)
        waits |=
            allocation->pages[index].reason == REASON_NO_ROOM || allocation->pages[index].offered;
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
